// A preloaded library that puts the model of a card behind each cache of Open MPI's, whether that is its own
// or ours. Each rank leaves the requests that it made, and its count of registrations, in the folder
// BENCH_FOLDER.
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>
#include <vector>

#include "card.hpp"
#include "plugin/ompi/layout.hpp"

namespace {

using Registration = mca_rcache_base_registration_t;

struct Rank {
  bench::Card card;
  mca_rcache_base_resources_t transport{};
  mca_rcache_base_module_register_fn_t cache = nullptr;
  std::mutex mutex;
  std::map<Registration*, void*> pins;
  std::vector<std::pair<void*, size_t>> requests;
};
Rank* rank = nullptr;

int pin(void* context, void* address, size_t length, Registration* registration) {
  void* handle = nullptr;
  if (rank->card.pin(address, length, &handle) == 0) {  // io_uring takes no read-only page
    const std::lock_guard locked(rank->mutex);
    rank->pins[registration] = handle;
  }
  return rank->transport.register_mem(context, address, length, registration);
}

int unpin(void* context, Registration* registration) {
  const std::lock_guard locked(rank->mutex);
  if (const auto pinned = rank->pins.extract(registration)) rank->card.unpin(pinned.mapped());
  return rank->transport.deregister_mem(context, registration);
}

int request(mca_rcache_base_module_t* cache, void* address, size_t length, uint32_t flags, int32_t rights,
            Registration** result) {
  constexpr size_t kLongestTrace = 50'000;
  if (const std::lock_guard locked(rank->mutex); rank->requests.size() < kLongestTrace)
    rank->requests.emplace_back(address, length);
  return rank->cache(cache, address, length, flags, rights, result);
}

[[gnu::destructor]] void write_out() {
  const char* folder = std::getenv("BENCH_FOLDER");
  if (rank == nullptr || folder == nullptr) return;
  std::ofstream file(folder + ("/requests." + std::to_string(getpid())));
  file << rank->card.pins << '\n';
  for (const auto& [address, length] : rank->requests)
    file << reinterpret_cast<uintptr_t>(address) << ' ' << length << '\n';
}

}  // namespace

mca_rcache_base_module_t* mca_rcache_base_module_create(const char* name, void* data,
                                                        mca_rcache_base_resources_t* resources) {
  if (rank == nullptr) rank = new Rank;
  rank->transport = *resources;
  mca_rcache_base_resources_t wrapped = *resources;
  wrapped.register_mem = pin;
  wrapped.deregister_mem = unpin;
  // After dlopen(RTLD_LOCAL), as in Python, only its own library has it.
  auto* create = reinterpret_cast<decltype(&mca_rcache_base_module_create)>(
      dlsym(dlopen("libopen-pal.so.40", RTLD_LAZY | RTLD_NOLOAD), __func__));
  mca_rcache_base_module_t* cache = create(name, data, &wrapped);
  if (cache != nullptr) rank->cache = std::exchange(cache->rcache_register, request);
  return cache;
}
