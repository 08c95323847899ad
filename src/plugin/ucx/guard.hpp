// The guard: UCX keeps its own cache and its own hooks, and each lookup also checks our counter.
//
// Changes are fetched by the thread that looks up, and handed to UCX as unmaps. Pushing them only from
// another thread would leave a moment in which a lookup is stale.
#pragma once

#include <atomic>
#include <string>

#include "base/range.hpp"
#include "plugin/entries.h"
#include "plugin/ucx/layout.hpp"
#include "plugin/ucx/library.hpp"

namespace pindown::ucx {

// For the caches of one copy of UCX. It begins with the first of them, and lasts as long as the process.
class Guard {
 public:
  using Word = uintptr_t;

  // The statistics give `name` for the stack, and `why` it is guarded.
  Guard(const Library& library, std::string name, std::string why)
      : library_(library), name_(std::move(name)), why_(std::move(why)) {}

  // As ucs_rcache_create, ucs_rcache_get and ucs_rcache_destroy. A cache is guarded if a trial shows that
  // this works.
  ucs_status_t create(Word* params, const char* name, void* statistics, void** cache) noexcept;
  ucs_status_t get(void* cache, Word address, size_t length, Word a, Word b, Word c, Word d,
                   Word e) const noexcept;
  void destroy(void* cache) const noexcept;

  // The rest is for the trial.

  [[nodiscard]] const Library& library() const noexcept { return library_; }
  [[nodiscard]] bool is_untried() const noexcept { return state_ == State::untried; }
  void begin_trial() noexcept;
  // After a failure, UCX's caches work as they would without us.
  void end_trial(bool passed) noexcept;

  struct TrialCounts {
    uint64_t registrations;  // that were watched first
    uint64_t hits;
  };
  // The calling thread's.
  static TrialCounts trial_counts() noexcept;

 private:
  enum class State : uint8_t { unused, off, untried, on_trial, proved };

  static bool catch_up() noexcept;
  static void unpin_freed() noexcept;
  static Word watch_and_register(Word context, Word cache, Word argument, Word region, Word flags,
                                 Word unused) noexcept;
  static Word unwatch_and_deregister(Word context, Word cache, Word region, Word a, Word b, Word c) noexcept;

  void start() noexcept;
  template <size_t index>
  void redirect_as();
  [[nodiscard]] const CachedRegion* look_up(const void* table, Word address) const noexcept;
  [[nodiscard]] detail::Range range_of(Word region) const noexcept;
  [[nodiscard]] bool is_device_memory(detail::Range range, const char* refusal) const noexcept;
  const char* watch(detail::Range range, const void* region) const noexcept;

  const Library library_;
  const std::string name_;
  const std::string why_;
  std::atomic<State> state_ = State::unused;

  // UCX's own.
  const CachedRegion* (*real_look_up_)(const void* table, Word address) = nullptr;
  ucs_status_t (*real_get_)(void* cache, Word address, size_t length, Word, Word, Word, Word, Word) = nullptr;
  void (*real_destroy_)(void* cache) = nullptr;
  void (*report_unmap_)(void* address, size_t length) = nullptr;
  ucs_status_t (*look_up_memory_type_)(const void* address, size_t length, void* answer) = nullptr;
};

}  // namespace pindown::ucx
