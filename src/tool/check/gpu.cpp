#include "tool/check/gpu.hpp"

#include <chrono>
#include <fstream>
#include <sstream>

#include "tool/check/cuda.hpp"

namespace pindown::check {
namespace {

constexpr size_t kSent = 64 << 10;
constexpr size_t kChunk = Cuda::kChunk;

struct StaleHit : std::exception {};

// With no RDMA device it pins nothing, and a hit after a change counts as stale.
class GpuTrial {
 public:
  explicit GpuTrial(const Cuda& cuda) : cuda_(cuda) {}

  template <typename Change>
  std::string around(char* at, Change change) {
    use(at);
    const bool kept = use(at).hit;
    if (change() != at) return "n/a: the address was not used again";
    const Use after = use(at);
    if (after.hit || !after.right) throw StaleHit();
    if (!kept) return "uncached";
    return channel_ ? "fresh, by data" : "fresh, by registrations";
  }

 private:
  struct Use {
    bool hit;
    bool right;
  };
  Use use(char* at) {
    const std::string pattern(kSent, ++letter_);
    cuda_.call("cuMemcpyHtoD_v2", at, pattern.data(), kSent);
    cuda_.call("cuStreamSynchronize", nullptr);
    const bool hit = static_cast<bool>(cache_.lookup({at, kSent}, Access::local_write));
    const Registration held = cache_.acquire({at, kSent}, Access::local_write);
    return {hit, !channel_ || channel_->transmit(held.sge()) == pattern};
  }

  static std::unique_ptr<loopback::Channel> open_verbs() {
    auto queues = loopback::QueuePairs::open();
    return queues ? std::make_unique<loopback::VerbsChannel>(std::move(*queues)) : nullptr;
  }
  static pindown_backend pinning_nothing() {
    auto backend = internal::sized<pindown_backend>();
    backend.pin = [](void*, void*, size_t, uint64_t, unsigned, void**) { return 0; };
    backend.unpin = [](void*, void*) {};
    return backend;
  }

  const Cuda& cuda_;
  std::unique_ptr<loopback::Channel> channel_ = open_verbs();
  Cache cache_{channel_ ? channel_->backend() : pinning_nothing()};
  char letter_ = 'a';
};

std::string name_of_gpu(const Cuda& cuda) {
  std::array<char, 100> name{};
  cuda.call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), cuda.device());
  return name.data();
}

std::string free_and_allocate(const Cuda& cuda) {
  char* at = cuda.address_from("cuMemAlloc_v2", kChunk);
  return GpuTrial(cuda).around(
      at, [&] { return cuda.call("cuMemFree_v2", at), cuda.address_from("cuMemAlloc_v2", kChunk); });
}

char* reserve_and_map(const Cuda& cuda) {
  char* at = cuda.address_from("cuMemAddressReserve", kChunk, size_t{0}, nullptr, uint64_t{0});
  cuda.map_chunk(at);
  return at;
}

char* map_again(const Cuda& cuda, char* at) {
  cuda.call("cuMemUnmap", at, kChunk);
  cuda.map_chunk(at);
  return at;
}

std::string replace_chunk(const Cuda& cuda) {
  char* at = reserve_and_map(cuda);
  return GpuTrial(cuda).around(at, [&] { return map_again(cuda, at); });
}

char* trim_and_allocate(const Cuda& cuda, char* at) {
  void* pool = nullptr;
  cuda.call("cuMemFreeAsync", at, nullptr);
  cuda.call("cuStreamSynchronize", nullptr);
  cuda.call("cuDeviceGetDefaultMemPool", &pool, cuda.device());
  cuda.call("cuMemPoolTrimTo", pool, size_t{0});
  return cuda.address_from("cuMemAllocAsync", kChunk, nullptr);
}

std::string id_after(const Cuda& cuda, char* at, char* (*change)(const Cuda&, char*)) {
  const uint64_t before = cuda.buffer_id(at);
  if (change(cuda, at) != at) return "n/a: the address was not used again";
  return cuda.buffer_id(at) != before ? "changes" : "stays the same";
}

std::string id_of_chunk(const Cuda& cuda) { return id_after(cuda, reserve_and_map(cuda), map_again); }

std::string id_in_pool(const Cuda& cuda) {
  return id_after(cuda, cuda.address_from("cuMemAllocAsync", kChunk, nullptr), trim_and_allocate);
}

std::string mapping_of(const char* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::array<std::string, 5> rest;  // rights, offset, device, inode and name
    fields >> std::hex >> begin >> dash >> end >> rest[0] >> rest[1] >> rest[2] >> rest[3] >> std::ws;
    std::getline(fields, rest[4]);
    if (reinterpret_cast<uintptr_t>(address) - begin < end - begin)
      return rest[0] + " " + (rest[4].empty() ? "anonymous" : rest[4]);
  }
  return "none";
}

std::string device_mapping(const Cuda& cuda) {
  return mapping_of(cuda.address_from("cuMemAlloc_v2", kChunk));
}
std::string host_mapping(const Cuda& cuda) {
  return mapping_of(cuda.address_from("cuMemHostAlloc", kChunk, 0U));
}

std::string dmabuf_export(const Cuda& cuda) {
  int file = -1;
  cuda.call("cuMemGetHandleForAddressRange", &file, cuda.address_from("cuMemAlloc_v2", kChunk), kChunk, 1,
            uint64_t{0});
  return "works";
}

std::string cost_of_a_hit(const Cuda& cuda) {
  constexpr int kQueries = 10'000;
  const auto query = cuda.buffer_id_query(cuda.address_from("cuMemAlloc_v2", kChunk));
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kQueries; ++i) query();
  return std::to_string(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count() /
                        kQueries) +
         " ns";
}

constexpr auto kQuestions = std::to_array<std::pair<const char*, std::string (*)(const Cuda&)>>({
    {"GPU", name_of_gpu},
    {"a free, and a new allocation there", free_and_allocate},
    {"a new chunk at a reserved address", replace_chunk},
    {"the buffer id, when a chunk is replaced", id_of_chunk},
    {"the buffer id, when a pool is trimmed", id_in_pool},
    {"the mapping of device memory", device_mapping},
    {"the mapping of page-locked host memory", host_mapping},
    {"export as a dmabuf", dmabuf_export},
    {"a query of the buffer id", cost_of_a_hit},
});

}  // namespace

std::vector<GpuAnswer> examine_gpu() try {
  const Cuda cuda;
  std::vector<GpuAnswer> answers;
  for (const auto& [question, answer] : kQuestions) {
    try {
      answers.push_back({question, answer(cuda)});
    } catch (const StaleHit&) {
      answers.push_back({question, "STALE", true});
    } catch (const Unsupported& why) {
      answers.push_back({question, std::string("n/a: ") + why.what()});
    } catch (const Error& error) {  // the RDMA device cannot reach the GPU
      answers.push_back({question, std::string("n/a: ") + error.what()});
    } catch (const std::runtime_error& error) {
      answers.push_back({question, std::string("FAILED: ") + error.what(), true});
    }
  }
  return answers;
} catch (const Unsupported&) {
  return {};
}

}  // namespace pindown::check
