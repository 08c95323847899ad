// Memory that no monitor can watch, and that has an identity instead: a GPU's, or a caller's dmabuf.
#pragma once

#include <pindown/pindown.h>

#include <boost/intrusive/list_hook.hpp>

#include "base/descriptor.hpp"
#include "base/relaxed.hpp"
#include "notify/refusal.hpp"

namespace pindown::detail {

struct Region;

// Which dmabuf a caller has named. Zero for an acquire by address.
struct DmabufId {
  uint64_t device = 0;
  uint64_t inode = 0;
  bool operator==(const DmabufId&) const = default;
};

struct ExportedDmabuf {
  Descriptor file;      // empty if there is none
  uint64_t offset = 0;  // of the first byte that was asked for
};

// It remembers what was there when it was made. Its calls may enter a driver, so the caller must have no
// lock.
class DeviceMemory
    : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  virtual ~DeviceMemory() = default;

  [[nodiscard]] virtual pindown_memory_kind kind() const noexcept = 0;
  [[nodiscard]] virtual DmabufId dmabuf_id() const noexcept { return {}; }
  // The whole allocations that hold the bytes which were asked for.
  [[nodiscard]] virtual Range extent() const noexcept = 0;
  // Null if a registration may be kept.
  [[nodiscard]] virtual const Refusal* refusal() const noexcept { return nullptr; }
  // Whether these bytes still belong to the same allocations.
  [[nodiscard]] virtual bool unchanged(Range bytes) const noexcept = 0;
  [[nodiscard]] virtual ExportedDmabuf export_dmabuf(Range bytes) const noexcept = 0;

  // The cache's own.
  Region* region = nullptr;
  Relaxed<bool> used;  // since eviction last passed it
};

}  // namespace pindown::detail
