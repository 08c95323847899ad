// Bad input.
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

class BadInput : public WithMock {
 protected:
  int acquire(const void* address, size_t length, unsigned access = 0) {
    return pindown_acquire(cache.get(), address, length, access, &region);
  }
  int create(const pindown_backend& backend, const pindown_options* options = nullptr) {
    pindown_cache* made = nullptr;
    const int status = pindown_cache_create(&backend, options, &made);
    pindown_cache_destroy(made);
    return status;
  }

  const Pages pages{4};
  pindown_region* region = nullptr;
};

TEST_F(BadInput, IsRefusedEvenWhereARegionIsCached) {
  hits(cache, pages.all());
  EXPECT_TRUE(refused(acquire(nullptr, 1), EINVAL, "address is NULL"));
  EXPECT_TRUE(refused(acquire(pages.at(), 0), EINVAL, "length is zero"));
  EXPECT_TRUE(refused(acquire(pages.at(1), SIZE_MAX), EINVAL, "wrap"));
  EXPECT_TRUE(refused(acquire(pages.at(), 1, 1 << 9), EINVAL, "unknown access rights 0x200"));
  EXPECT_TRUE(refused(acquire(pages.at(), 1, UINT_MAX), EINVAL, "unknown access rights"));
  EXPECT_TRUE(
      refused(pindown_acquire_iova(cache.get(), pages.at(), 1, 1, 0, &region), EINVAL, "page offsets"));
  EXPECT_TRUE(
      refused(pindown_acquire_iova(cache.get(), pages.at(), 2 * kPage, -kPage, 0, &region), EINVAL, "wrap"));
  EXPECT_TRUE(refused(pindown_acquire(nullptr, pages.at(), 1, 0, &region), EINVAL, "cache is NULL"));
  EXPECT_TRUE(refused(pindown_acquire(cache.get(), pages.at(), 1, 0, nullptr), EINVAL, "result is NULL"));
  EXPECT_TRUE(refused(pindown_flush(cache.get(), pages.at(), 0), EINVAL, "length is zero"));
  EXPECT_EQ(region, nullptr);
  cache.flush();
  EXPECT_EQ(mock.live(), 0U) << "a refused call kept a hold";
}

TEST_F(BadInput, FailingBackendLeavesNoRegion) {
  mock.on_pin = [](const MockBackend::Pin&) { return -EIO; };
  EXPECT_TRUE(refused(acquire(pages.at(), 1), EIO, "cannot register 1 bytes"));
  EXPECT_EQ(cache.stats().regions, 0U);
  EXPECT_EQ(cache.stats().failures, 1U);
  EXPECT_THROW(cache.acquire(pages.all(), kWrite).reset(), Error);
  std::error_code error;
  EXPECT_FALSE(cache.acquire(pages.all(), kWrite, error));
  EXPECT_EQ(error, std::errc::io_error);
}

TEST_F(BadInput, UnmappedMemoryIsRefusedByRealPins) {
  Uring uring;
  Cache real(uring);
  munmap(pages.at(2), kPage);
  EXPECT_TRUE(refused(pindown_acquire(real.get(), pages.at(), 4 * kPage, 0, &region), EFAULT, "mapped"));
  EXPECT_TRUE(refused(pindown_acquire_iova(real.get(), pages.at(), 1, 0, 0, &region), EOPNOTSUPP, "no iova"));
  EXPECT_EQ(real.stats().regions, 0U);
}

TEST_F(BadInput, StructsOfAnyVersionAreReadByTheirSize) {
  pindown_backend backend = mock.backend();
  backend.struct_size = offsetof(pindown_backend, keys);
  backend.modes = UINT64_MAX;  // beyond the size, so unread
  EXPECT_EQ(create(backend), 0);
  backend.unpin = nullptr;
  EXPECT_TRUE(refused(create(backend), EINVAL, "unpin"));
  backend.struct_size = 0;
  EXPECT_TRUE(refused(create(backend), EINVAL, "struct_size"));

  struct {
    pindown_options known{sizeof(pindown_options) + sizeof(uint64_t), 0, 0, 0, 0, 0, 0, 0};
    uint64_t later = 0;
  } longer;
  EXPECT_EQ(create(mock.backend(), &longer.known), 0);
  longer.later = 1;
  EXPECT_TRUE(refused(create(mock.backend(), &longer.known), E2BIG, "does not know"));
}

TEST_F(BadInput, UnknownSettingsAreNamed) {
  for (const auto& [name, value] : {std::pair{"PINDOWN_MONITOR", "fast"},
                                    {"PINDOWN_MAX_BYTES", "lots"},
                                    {"PINDOWN_SOFT_BUDGET", "maybe"}}) {
    setenv(name, value, 1);
    EXPECT_TRUE(refused(create(mock.backend()), EINVAL, name));
    unsetenv(name);
  }
  const pindown_options options{sizeof(options), 99, 0, 0, 0, 0, 0, 0};
  EXPECT_TRUE(refused(create(mock.backend(), &options), EINVAL, "monitor is 99"));
}

}  // namespace
}  // namespace pindown::test
