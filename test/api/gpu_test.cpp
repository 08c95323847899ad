// GPU memory and dmabufs, on stand-in drivers.
#include <fcntl.h>

#include "support/mock_backend.hpp"
#include "support/stand_in_gpu.hpp"

namespace pindown::test {
namespace {

constexpr size_t kMiB = 1 << 20;

class Gpu : public testing::TestWithParam<pindown_memory_kind> {
 protected:
  pindown_backend taking_dmabufs() {
    pindown_backend backend = mock.backend();
    backend.flags |= PINDOWN_BACKEND_TAKES_DMABUF;
    backend.pin_region = [](void* self, const pindown_pin_request* request, void** handle, const char**) {
      requests.push_back(*request);
      if (request->dmabuf_fd >= 0 && refuses_dmabufs) return -EOPNOTSUPP;
      return static_cast<MockBackend*>(self)->backend().pin(self, request->addr, request->length,
                                                            request->iova, request->access, handle);
    };
    requests.clear();
    refuses_dmabufs = false;
    return backend;
  }
  bool looks_up(Bytes bytes) { return static_cast<bool>(cache.lookup(bytes, kWrite)); }

  static inline std::vector<pindown_pin_request> requests;
  static inline bool refuses_dmabufs = false;
  MockBackend mock;
  Cache cache{taking_dmabufs()};
  const StandInGpu gpu{GetParam()};
};

TEST_P(Gpu, PlainAcquireRegistersTheWholeAllocationOnceAsADmabuf) {
  const std::span<char> buffer = gpu.allocate(kMiB + 100);
  EXPECT_EQ(cache.acquire(buffer.subspan(5000, 8), kWrite).memory(), GetParam());
  for (int use = 0; use < 100; ++use) EXPECT_TRUE(hits(cache, buffer.last(kPage)));
  ASSERT_EQ(requests.size(), 1U);
  EXPECT_EQ(std::tuple(requests[0].addr, requests[0].length, requests[0].memory),
            std::tuple(buffer.data(), buffer.size(), GetParam()));
  EXPECT_GE(requests[0].dmabuf_fd, 0);
  EXPECT_EQ(fcntl(requests[0].dmabuf_fd, F_GETFD), -1) << "the descriptor leaked";
  const Stats stats = cache.stats();
  EXPECT_EQ(std::tuple(stats.hits, stats.misses, stats.bytes, stats.device_bytes),
            std::tuple(100, 1, 0, kMiB + kPage));
  EXPECT_FALSE(looks_up({buffer.data(), buffer.size() + 1})) << "the next byte may be another allocation's";
}

TEST_P(Gpu, NewAllocationAtAFreedAddressMisses) {
  for (int round = 0; round < 40; ++round) {
    const std::span<char> buffer = gpu.allocate(kMiB);
    EXPECT_FALSE(hits(cache, buffer));
    EXPECT_TRUE(hits(cache, buffer));
    EXPECT_EQ(mock.live(), 1U);
    gpu.free(buffer);
  }
}

TEST_P(Gpu, FreeDuringThePinIsSeen) {
  const std::span<char> buffer = gpu.allocate(kMiB);
  mock.on_pin = [&](const MockBackend::Pin&) {
    return gpu.free(buffer), std::ignore = gpu.allocate(kMiB), 0;
  };
  EXPECT_FALSE(cache.acquire(buffer, kWrite).kept());
  EXPECT_EQ(mock.live(), 0U);
}

TEST_P(Gpu, FreedMemoryIsUnpinnedByProgressByHitsElsewhereAndByMisses) {
  const std::span<char> other = gpu.allocate(kMiB);
  const Pages host(1);
  hits(cache, other);
  const std::array<std::function<void()>, 3> ways{
      [&] { cache.progress(); },
      [&] {
        for (int use = 0; use < 64; ++use) cache.acquire(other, kWrite).reset();
      },
      [&] {
        for (int use = 0; use < 2; ++use) cache.acquire(host.all(), kWrite, {.exact = true}).reset();
      }};
  for (const auto& way : ways) {
    const std::span<char> buffer = gpu.allocate(kMiB);
    hits(cache, buffer);
    gpu.free(buffer);
    way();
    EXPECT_EQ(mock.live(), 1U);
  }
}

TEST_P(Gpu, HeldRegionKnowsOfItsFree) {
  const std::span<char> buffer = gpu.allocate(kMiB);
  Registration held = cache.acquire(buffer, kWrite);
  EXPECT_TRUE(held.valid());
  gpu.free(buffer);
  EXPECT_FALSE(held.valid());
  held.reset();
  EXPECT_EQ(mock.live(), 0U);
}

TEST_P(Gpu, AddressIsUsedWhereDmabufsFail) {
  refuses_dmabufs = true;
  const std::span<char> buffer = gpu.allocate(kMiB);
  EXPECT_FALSE(hits(cache, buffer));
  EXPECT_TRUE(hits(cache, buffer));
  EXPECT_EQ(std::pair(requests.size(), requests.back().dmabuf_fd), std::pair(size_t{2}, -1));
  mock.on_pin = [](const MockBackend::Pin&) { return -EFAULT; };
  pindown_region* region = nullptr;
  EXPECT_TRUE(
      refused(pindown_acquire(cache.get(), gpu.allocate(kMiB).data(), 1, 0, &region), EFAULT, "peer-memory"));
}

TEST_P(Gpu, ManagedMemoryIsNotKept) {
  const std::span<char> managed = gpu.allocate(kMiB, "cuMemAllocManaged");
  EXPECT_FALSE(cache.acquire(managed, kWrite).kept());
  EXPECT_EQ(mock.live(), 0U);
}

TEST_P(Gpu, HasABudgetOfItsOwn) {
  Cache small(mock.backend(), {.max_bytes = 2 * kPage, .max_device_bytes = 2 * kMiB});
  const std::array buffers{gpu.allocate(kMiB), gpu.allocate(kMiB), gpu.allocate(kMiB),
                           gpu.allocate(4 * kMiB)};
  const Pages host(8);
  for (size_t i = 0; i < 3; ++i) EXPECT_FALSE(hits(small, buffers[i]));
  EXPECT_EQ(small.stats().evictions, 1U);
  for (size_t page = 0; page < 8; page += 2) hits(small, host.span(page));
  EXPECT_EQ(small.stats().device_bytes, 2 * kMiB) << "the host's budget evicted device memory";
  EXPECT_FALSE(small.acquire(buffers[3], kWrite).kept());
  EXPECT_NE(std::string(small.stats().uncached_reason).find("device"), std::string::npos);
  EXPECT_TRUE(small.acquire(buffers[3].first(kPage), kWrite).kept()) << "a part of it fits";
  EXPECT_LE(small.stats().device_bytes, 2 * kMiB);
}

TEST_P(Gpu, IdleDeviceMemoryMakesRoomWhenTheBackendHasNone) {
  const Pages host(1);
  hits(cache, host.all());
  mock.on_pin = [&](const MockBackend::Pin&) { return mock.live() == 2 ? -ENOMEM : 0; };
  for (int round = 0; round < 3; ++round) EXPECT_TRUE(cache.acquire(gpu.allocate(kMiB), kWrite).kept());
  EXPECT_TRUE(hits(cache, host.all()));
}

TEST_P(Gpu, ThreadsHitWhileOthersFree) {
  Cache shared(mock.backend());
  const std::span<char> steady = gpu.allocate(kMiB);
  const std::jthread hitter = meanwhile([&] { mock.behind(shared.acquire(steady, kWrite).handle()); });
  void* last = nullptr;
  for (int round = 0; round < 300; ++round) {
    const std::span<char> buffer = gpu.allocate(kPage);
    void* handle = shared.acquire(buffer, kWrite).handle();
    EXPECT_NE(std::exchange(last, handle), handle);
    gpu.free(buffer);
  }
}

auto vendors() {
  return testing::Values(PINDOWN_MEMORY_CUDA, PINDOWN_MEMORY_ROCM, PINDOWN_MEMORY_LEVEL_ZERO);
}
std::string vendor_name(const testing::TestParamInfo<pindown_memory_kind>& test) {
  return std::array{"", "cuda", "rocm", "level_zero"}.at(test.param);
}
INSTANTIATE_TEST_SUITE_P(Vendors, Gpu, vendors(), vendor_name);

using LevelZero = Gpu;

TEST_P(LevelZero, AllocationFromTheDriversPoolHasItsOwnBytesAndIsNotKept) {
  const std::span<char> pool = gpu.allocate(2 * kMiB, "cuMemAllocAsync");
  for (const size_t offset : {size_t{0}, kMiB + 5 * kPage, 2 * kMiB - kPage}) {
    EXPECT_FALSE(cache.acquire(pool.subspan(offset, kPage), kWrite).kept());
    EXPECT_EQ(requests.back().dmabuf_offset, offset);
  }
}
INSTANTIATE_TEST_SUITE_P(Only, LevelZero, testing::Values(PINDOWN_MEMORY_LEVEL_ZERO), vendor_name);

// Two chunks of reserved addresses, of which it returns bytes within the second.
std::span<char> within_a_chunk(const StandInGpu& gpu) {
  const std::span<char> reserved = gpu.allocate(2 * kMiB, "cuMemAddressReserve");
  for (size_t chunk = 0; chunk < 2; ++chunk) gpu.call("cuMemMap", &reserved[chunk * kMiB], kMiB);
  return reserved.subspan(kMiB + kPage, kPage);
}

using Chunk = Gpu;

TEST_P(Chunk, IsRegisteredAsADmabufAndKeptOnlyIfItsIdIsProved) {
  const bool is_cuda = GetParam() == PINDOWN_MEMORY_CUDA;
  const Registration held = cache.acquire(within_a_chunk(gpu), kWrite);
  EXPECT_EQ(std::pair(held.memory(), held.kept()), std::pair(GetParam(), is_cuda));
  EXPECT_TRUE(!is_cuda || requests.back().dmabuf_fd >= 0);
  unsigned flags = 0;
  gpu.call("cuCtxGetFlags", &flags);
  EXPECT_EQ(flags, is_cuda ? 0x80 : 0) << "copies must be synchronous";
}
INSTANTIATE_TEST_SUITE_P(Vendors, Chunk, testing::Values(PINDOWN_MEMORY_CUDA, PINDOWN_MEMORY_ROCM),
                         vendor_name);

using Cuda = WithMock;

TEST_F(Cuda, ChunkIsNotKeptIfTheDriverGivesItsSuccessorTheSameId) {
  if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr)
    GTEST_SKIP() << "an earlier test in this process has used the driver";
  in_child([&] {
    setenv("STAND_IN_IDS_GO_BY_ADDRESS", "yes", 1);
    const StandInGpu gpu;
    EXPECT_FALSE(cache.acquire(within_a_chunk(gpu), kWrite).kept());
    EXPECT_TRUE(cache.acquire(gpu.allocate(kMiB), kWrite).kept());
  });
}

TEST(DeviceBudget, IsThisRanksShareOfHalfTheNodesMemory) {
  pindown_options options{};
  options.struct_size = sizeof(options);
  options.local_ranks = 4;
  ASSERT_EQ(pindown_options_resolve(&options), 0);
  EXPECT_EQ(options.max_device_bytes, sysconf(_SC_PHYS_PAGES) * kPage / 2 / 4);
}

TEST_F(Cuda, EveryChunkOfReservedAddressesIsChecked) {
  const StandInGpu gpu;
  const std::span<char> reserved = gpu.allocate(4 * kMiB, "cuMemAddressReserve");
  for (size_t chunk = 0; chunk < 3; ++chunk) gpu.call("cuMemMap", &reserved[chunk * kMiB], kMiB);
  const std::span<char> across = reserved.subspan(kMiB / 2, 2 * kMiB);
  EXPECT_EQ(pindown_region_length(cache.acquire(across, kWrite).get()), 3 * kMiB);
  for (size_t chunk = 0; chunk < 3; ++chunk) {
    EXPECT_TRUE(hits(cache, across));
    gpu.call("cuMemUnmap", &reserved[chunk * kMiB]);
    gpu.call("cuMemMap", &reserved[chunk * kMiB], kMiB);
    EXPECT_FALSE(hits(cache, across));
  }
  EXPECT_FALSE(cache.acquire(reserved, kWrite).kept()) << "its last chunk is missing";
}

TEST_F(Cuda, PoolMemoryIsNotKeptAndOtherMemoryIsMadeSynchronous) {
  const StandInGpu gpu;
  EXPECT_FALSE(cache.acquire(gpu.allocate(kMiB, "cuMemAllocAsync"), kWrite).kept());
  EXPECT_NE(std::string(cache.stats().uncached_reason).find("pool"), std::string::npos);
  const std::span<char> buffer = gpu.allocate(kMiB);
  EXPECT_EQ(pindown_region_length(cache.acquire(buffer.first(10), kWrite, {.exact = true}).get()), 10U);
  int synchronous = 0;
  gpu.call("cuPointerGetAttribute", &synchronous, 6, buffer.data());
  EXPECT_EQ(synchronous, 1);
}

TEST_F(Cuda, ProgramThatAcquiresOnlyHostMemoryNeverAsksTheDriver) {
  const StandInGpu gpu;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const long& queries = *static_cast<long*>(dlsym(library, "stand_in_queries"));
  if (queries != 0) GTEST_SKIP() << "an earlier test in this process has used the driver";
  const Pages host(4);
  for (size_t page = 0; page < 4; ++page) hits(cache, host.span(page));
  EXPECT_EQ(queries, 0);
}

// A thread that did not come along may hold the driver's lock.
TEST_F(Cuda, ForkedChildThatAcquiresOnlyHostMemoryNeverAsksTheDriver) {
  const StandInGpu gpu;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  long& queries = *static_cast<long*>(dlsym(library, "stand_in_queries"));
  ASSERT_EQ(cache.acquire(gpu.allocate(kMiB), kWrite).memory(), PINDOWN_MEMORY_CUDA);
  in_child([&] {
    queries = 0;
    hits(cache, Pages(1).all());
    EXPECT_EQ(queries, 0);
    EXPECT_EQ(cache.acquire(gpu.allocate(kMiB), kWrite).memory(), PINDOWN_MEMORY_CUDA);
  });
}

// A memfd stands for a dmabuf.
int make_dmabuf(size_t size) {
  const int file = memfd_create("dmabuf", 0);
  EXPECT_EQ(ftruncate(file, static_cast<off_t>(size)), 0);
  return file;
}

class Dmabuf : public Gpu {};

TEST_P(Dmabuf, IsKeptByItsIdentityUntilItsDescriptorIsClosed) {
  int file = make_dmabuf(kMiB);
  const auto hit = [&](int descriptor, uint64_t offset) {
    const size_t before = mock.pins();
    const Registration held = cache.acquire_dmabuf(descriptor, offset, 100, 0x10000 + offset, kWrite);
    EXPECT_EQ(std::tuple(held.memory(), pindown_region_addr(held.get()), pindown_region_iova(held.get())),
              std::tuple(PINDOWN_MEMORY_DMABUF, nullptr, 0x10000 + offset));
    return mock.pins() == before;
  };
  EXPECT_FALSE(hit(file, 4100));
  EXPECT_EQ(std::tuple(requests[0].addr, requests[0].dmabuf_offset, requests[0].length),
            std::tuple(nullptr, 4100, 100));
  EXPECT_TRUE(hit(dup(file), 4100));
  EXPECT_EQ(fcntl(file, F_GETSIG), 0) << "the caller's file was changed";
  close(file);
  ASSERT_EQ(make_dmabuf(kMiB), file);
  EXPECT_FALSE(hit(file, 4100));
  close(file);
  cache.progress();
  EXPECT_EQ(mock.live(), 0U);
}

TEST_P(Dmabuf, BadOnesAreRefused) {
  const int file = make_dmabuf(kMiB);
  pindown_region* region = nullptr;
  const auto acquire = [&](Cache& in, int descriptor, uint64_t offset, size_t length, uint64_t iova) {
    return pindown_acquire_dmabuf(in.get(), descriptor, offset, length, iova, 0, &region);
  };
  EXPECT_TRUE(refused(acquire(cache, -1, 0, 1, 0), EBADF, "descriptor"));
  EXPECT_TRUE(refused(acquire(cache, file, 0, 0, 0), EINVAL, "zero"));
  EXPECT_TRUE(refused(acquire(cache, file, kMiB, 1, 0), EINVAL, "end of the dmabuf"));
  EXPECT_TRUE(refused(acquire(cache, file, 1, SIZE_MAX, 1), EINVAL, "end of the dmabuf"));
  EXPECT_TRUE(refused(acquire(cache, file, 1, 1, 2), EINVAL, "page offsets"));
  Cache plain(mock.backend());
  EXPECT_TRUE(refused(acquire(plain, file, 0, 1, 0), EOPNOTSUPP, "takes no dmabuf"));
}

INSTANTIATE_TEST_SUITE_P(Beside, Dmabuf, testing::Values(PINDOWN_MEMORY_CUDA), vendor_name);

class GpuOverRdma : public testing::TestWithParam<pindown_memory_kind> {};

TEST_P(GpuOverRdma, BytesAreThoseOfTheAllocationThatIsThereNow) {
  auto queues = loopback::QueuePairs::open();
  const char* preloaded = std::getenv("LD_PRELOAD");
  if (!queues || preloaded == nullptr)
    GTEST_SKIP() << "it needs Soft-RoCE and the stand-in for dmabufs, as in the guest";
  loopback::VerbsChannel channel(std::move(*queues));
  Cache cache(channel.backend());
  const StandInGpu gpu(GetParam());
  for (char letter = 'a'; letter < 'j';) {
    const std::span<char> buffer = gpu.allocate(kMiB);
    for (const size_t offset : {70'001, 0, 500'000}) {
      const std::string pattern(3 * kPage, letter++);
      gpu.call("cuMemcpyHtoD_v2", &buffer[offset], pattern.data(), pattern.size());
      EXPECT_EQ(channel.transmit(cache.acquire(buffer.subspan(offset, pattern.size()), kRead).sge()),
                pattern);
    }
    gpu.free(buffer);
  }
  EXPECT_EQ(cache.stats().pins, 3U);

  const int file = make_dmabuf(kMiB);
  ASSERT_EQ(pwrite(file, "dmabuf", 6, 5000), 6);
  EXPECT_EQ(channel.transmit(cache.acquire_dmabuf(file, 5000, 6, 5000, kRead).sge()), "dmabuf");
}

INSTANTIATE_TEST_SUITE_P(Vendors, GpuOverRdma, vendors(), vendor_name);

}  // namespace
}  // namespace pindown::test
