// What only some regions have. A record gets it at its first need, and keeps it when it is reused.
#pragma once

#include <span>

#include "base/interval_tree.hpp"
#include "rcache/lookup/lookup_entry.hpp"

namespace pindown::detail {

class Backend;
class DeviceMemory;

// A registration of the region in one of the cache's further domains.
struct DomainKey {
  std::atomic<const Backend*> backend;  // null until it is pinned. Its store publishes the rest.
  void* handle;
  LookupEntry::Keys keys;
  unsigned pinners;  // threads that are making it
};

// Its node is for a region that has an iova offset. See RegionIndex.
struct RegionExtras : IntervalNode {
  Region* region = nullptr;
  std::atomic<void*> callers_data = nullptr;
  DeviceMemory* device = nullptr;  // the region owns it
  std::span<DomainKey> domain_keys;
};

}  // namespace pindown::detail
