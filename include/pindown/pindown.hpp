// pindown for C++20. The C headers document each call's errors, threading and behaviour at a fork.
// A call either throws pindown::Error, or takes a std::error_code and does not throw.
#pragma once

#if __cplusplus <= 201703L
#error "<pindown/pindown.hpp> needs C++20. Pass -std=c++20, or use the C header."
#else

#if __has_include(<infiniband/verbs.h>)
#include <infiniband/verbs.h>
#endif
#include <pindown/pindown.h>
#include <pindown/uring.h>
#include <pindown/verbs.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace pindown {

// what() names the cause.
class Error : public std::system_error {
 public:
  explicit Error(std::error_code code) : std::system_error(code), text_(pindown_last_error()) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  // a string that copies without throwing
};

enum class Access : unsigned {
  local_read = 0,
  local_write = PINDOWN_ACCESS_LOCAL_WRITE,
  remote_write = PINDOWN_ACCESS_REMOTE_WRITE,
  remote_read = PINDOWN_ACCESS_REMOTE_READ,
  remote_atomic = PINDOWN_ACCESS_REMOTE_ATOMIC,
  mw_bind = PINDOWN_ACCESS_MW_BIND,
  on_demand = PINDOWN_ACCESS_ON_DEMAND,
  hugetlb = PINDOWN_ACCESS_HUGETLB,
  relaxed_ordering = PINDOWN_ACCESS_RELAXED_ORDERING,
};
constexpr Access operator|(Access a, Access b) {
  return static_cast<Access>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

using Stats = pindown_stats;
using Key = pindown_key;

// Zero means the environment's setting, or the default.
struct Options {
  pindown_monitor_kind monitor = PINDOWN_MONITOR_DEFAULT;
  uint32_t flags = 0;
  uint64_t max_bytes = 0;
  uint64_t max_regions = 0;
  uint64_t local_ranks = 0;
  uint64_t max_device_bytes = 0;
  uint64_t flags_off = 0;

  [[nodiscard]] pindown_options plain() const noexcept {
    return {sizeof(pindown_options), monitor,  flags, max_bytes, max_regions, local_ranks,
            max_device_bytes,        flags_off};
  }
};

// How to register, where the usual way will not do.
struct Placement {
  std::optional<uint64_t> iova = std::nullopt;  // the device's address for the first byte
  bool exact = false;                           // only these bytes, shared with nobody
};

namespace internal {

inline std::error_code code_of(int status) noexcept {
  return status == 0 ? std::error_code() : std::error_code(-status, std::generic_category());
}
inline void check(int status) {
  if (status != 0) throw Error(code_of(status));
}

template <auto destroy>
struct Destroy {
  template <typename T>
  void operator()(T* object) const noexcept {
    destroy(object);
  }
};

template <typename T>
T sized() {
  T value{};
  value.struct_size = sizeof(T);
  return value;
}

template <typename T>
concept Spannable = requires(const T& range) {
  std::span(range);
};
template <typename T>
concept OfPlainElements =
    std::is_trivially_copyable_v<typename decltype(std::span(std::declval<const T&>()))::value_type>;
// A view's elements stay writable when the view is const, and a container's do not.
template <typename T>
concept OwnsItsElements =
    !std::is_same_v<decltype(std::data(std::declval<T&>())), decltype(std::data(std::declval<const T&>()))>;

inline Stats stats_of(pindown_cache* cache) {
  auto stats = sized<Stats>();
  check(pindown_cache_stats(cache, &stats));
  return stats;
}

}  // namespace internal

// The bytes of a std::span, or of anything that makes one.
class Bytes : public std::span<const std::byte> {
 public:
  template <internal::Spannable Contiguous>
  Bytes(const Contiguous& range) noexcept : span(std::as_bytes(std::span(range))) {}
  template <internal::Spannable Contiguous>
  requires(!internal::OfPlainElements<Contiguous>)
      [[deprecated("these elements are not trivially copyable, so their bytes mean nothing to a "
                   "peer")]] Bytes(const Contiguous& range) noexcept
      : span(std::as_bytes(std::span(range))) {}
  template <internal::Spannable Contiguous>
  requires internal::OwnsItsElements<Contiguous>
  [[deprecated(
      "this temporary is destroyed at the end of the statement, while its registration lives on")]] Bytes(const Contiguous&&
                                                                                                              range) noexcept
      : span(std::as_bytes(std::span(range))) {}
  Bytes(const void* address, size_t length) noexcept : span(static_cast<const std::byte*>(address), length) {}
};

// One hold on a registration. It may move to another thread, and may outlive its cache.
class Registration {
 public:
  Registration() = default;
  // Takes over a hold that the C API gave for `length` bytes at `iova`.
  Registration(pindown_cache* cache, pindown_region* region, uint64_t iova, size_t length) noexcept
      : cache_(cache), region_(region), iova_(iova), length_(length) {}
  Registration(Registration&& other) noexcept { *this = std::move(other); }
  Registration& operator=(Registration&& other) noexcept {
    if (this == &other) return *this;
    reset();
    cache_ = other.cache_;
    region_ = std::exchange(other.region_, nullptr);
    iova_ = other.iova_;
    length_ = other.length_;
    return *this;
  }
  ~Registration() { reset(); }

  void reset() noexcept {
    if (region_ != nullptr) pindown_release(cache_, std::exchange(region_, nullptr));
  }
  explicit operator bool() const noexcept { return region_ != nullptr; }

  // On io_uring, lkey() is the buf_index.
  [[nodiscard]] uint32_t lkey() const noexcept { return pindown_region_lkey(region_); }
  [[nodiscard]] uint32_t rkey() const noexcept { return pindown_region_rkey(region_); }
  // Of the bytes that were asked for.
  [[nodiscard]] uint64_t iova() const noexcept { return iova_; }
  [[nodiscard]] size_t size() const noexcept { return length_; }
#if __has_include(<infiniband/verbs.h>)
  // Throws std::length_error if they are too many for one element.
  [[nodiscard]] ibv_sge sge() const {
    if (length_ > UINT32_MAX) throw std::length_error("an ibv_sge holds less than 4 GiB");
    return {iova_, static_cast<uint32_t>(length_), lkey()};
  }
#endif
  [[nodiscard]] void* handle() const noexcept { return pindown_region_handle(region_); }
  [[nodiscard]] const pindown_region* get() const noexcept { return region_; }

  // A second hold on the same registration.
  [[nodiscard]] Registration share() const noexcept {
    if (region_ != nullptr) pindown_hold(cache_, region_);
    return {cache_, region_, iova_, length_};
  }
  [[nodiscard]] bool kept() const noexcept { return pindown_region_kept(region_) == 1; }
  [[nodiscard]] bool valid() const noexcept { return pindown_region_valid(cache_, region_) == 1; }
  [[nodiscard]] pindown_memory_kind memory() const noexcept {
    return static_cast<pindown_memory_kind>(pindown_region_memory(region_));
  }
  // The first call for a domain registers there.
  [[nodiscard]] Key key(unsigned domain) const {
    Key key{};
    internal::check(pindown_region_key(cache_, region_, domain, &key));
    return key;
  }
  [[nodiscard]] void* data() const noexcept { return pindown_region_data(region_); }
  // False if the region has data already.
  bool set_data(void* data) const {
    const int status = pindown_region_set_data(cache_, region_, data);
    if (status != -EEXIST) internal::check(status);
    return status == 0;
  }

 private:
  pindown_cache* cache_ = nullptr;
  pindown_region* region_ = nullptr;
  uint64_t iova_ = 0;
  size_t length_ = 0;
};

// A table of fixed buffers in the caller's ring, or in a new one. It must outlive its caches.
class Uring {
 public:
  explicit Uring(io_uring* ring = nullptr, unsigned slots = 0) {
    pindown_uring* uring = nullptr;
    internal::check(pindown_uring_create(ring, slots, &uring));
    uring_.reset(uring);
  }

  [[nodiscard]] io_uring* ring() const noexcept { return pindown_uring_ring(uring_.get()); }
  [[nodiscard]] pindown_backend backend() const {
    auto backend = internal::sized<pindown_backend>();
    internal::check(pindown_uring_backend(uring_.get(), &backend));
    return backend;
  }

 private:
  std::unique_ptr<pindown_uring, internal::Destroy<pindown_uring_destroy>> uring_;
};

inline pindown_backend verbs_backend(ibv_pd* pd) {
  auto backend = internal::sized<pindown_backend>();
  internal::check(pindown_verbs_backend(pd, &backend));
  return backend;
}

// Hears of the end of each region, as a pindown_listener does. It must outlive its cache.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void ended(const pindown_region* /*region*/, pindown_end_cause /*cause*/) noexcept {}
  virtual void unpinning(const pindown_region* /*region*/) noexcept {}

  [[nodiscard]] pindown_listener plain() noexcept {
    return {
        sizeof(pindown_listener), this,
        [](void* self, const pindown_region* region, unsigned cause) {
          static_cast<Listener*>(self)->ended(region, static_cast<pindown_end_cause>(cause));
        },
        [](void* self, const pindown_region* region) { static_cast<Listener*>(self)->unpinning(region); }};
  }
};

class Cache {
 public:
  // A cache with a domain for each backend.
  [[nodiscard]] static Cache over_domains(std::span<const pindown_backend> backends,
                                          const Options& options = {}) {
    std::vector<const pindown_backend*> pointers;
    for (const pindown_backend& backend : backends) pointers.push_back(&backend);
    const pindown_options plain = options.plain();
    pindown_cache* made = nullptr;
    internal::check(pindown_cache_create_domains(pointers.data(), pointers.size(), &plain, &made));
    return {Adopt(), made};
  }
  explicit Cache(ibv_pd* pd, const Options& options = {}) : Cache(verbs_backend(pd), options) {}
  explicit Cache(Uring& uring, const Options& options = {}) : Cache(uring.backend(), options) {}
  explicit Cache(const pindown_backend& backend, const Options& options = {}) {
    internal::check(create(backend, options));
  }
  Cache(const pindown_backend& backend, const Options& options, std::error_code& error) noexcept {
    error = internal::code_of(create(backend, options));
  }

  [[nodiscard]] Registration acquire(Bytes bytes, Access access, const Placement& placement = {}) {
    std::error_code error;
    Registration registration = acquire(bytes, access, placement, error);
    if (error) throw Error(error);
    return registration;
  }
  [[nodiscard]] Registration acquire(Bytes bytes, Access access, std::error_code& error) noexcept {
    return acquire(bytes, access, {}, error);
  }
  [[nodiscard]] Registration acquire(Bytes bytes, Access access, const Placement& placement,
                                     std::error_code& error) noexcept {
    const uint64_t iova = placement.iova.value_or(reinterpret_cast<uintptr_t>(bytes.data()));
    pindown_region* region = nullptr;
    const auto rights = static_cast<unsigned>(access);
    error = internal::code_of(
        placement.exact ? acquire_exact(bytes, iova, rights, region)
                        : pindown_acquire_iova(get(), bytes.data(), bytes.size(), iova, rights, &region));
    return {get(), region, iova, bytes.size()};
  }

  // All or nothing. An empty buffer gets an empty registration.
  [[nodiscard]] std::vector<Registration> acquire_all(std::span<const iovec> buffers, Access access) {
    std::vector<pindown_region*> regions(buffers.size());
    std::vector<Registration> held;
    held.reserve(buffers.size());
    internal::check(pindown_acquire_iov(get(), buffers.data(), buffers.size(), static_cast<unsigned>(access),
                                        regions.data()));
    for (size_t i = 0; i < buffers.size(); ++i)
      held.emplace_back(get(), regions[i], reinterpret_cast<uintptr_t>(buffers[i].iov_base),
                        buffers[i].iov_len);
    return held;
  }
  [[nodiscard]] Registration acquire_dmabuf(int fd, uint64_t offset, size_t length, uint64_t iova,
                                            Access access) {
    pindown_region* region = nullptr;
    internal::check(
        pindown_acquire_dmabuf(get(), fd, offset, length, iova, static_cast<unsigned>(access), &region));
    return {get(), region, iova, length};
  }
  // The result is empty on a miss.
  [[nodiscard]] Registration lookup(Bytes bytes, Access access, std::optional<uint64_t> iova = std::nullopt) {
    const uint64_t at = iova.value_or(reinterpret_cast<uintptr_t>(bytes.data()));
    pindown_region* region = nullptr;
    const int status =
        pindown_lookup_iova(get(), bytes.data(), bytes.size(), at, static_cast<unsigned>(access), &region);
    if (status != -ENOENT) internal::check(status);
    return {get(), region, at, bytes.size()};
  }

  void listen(Listener& listener) {
    const pindown_listener plain = listener.plain();
    internal::check(pindown_cache_listen(get(), &plain));
  }

  void flush(Bytes bytes) { internal::check(pindown_flush(get(), bytes.data(), bytes.size())); }
  void flush(Bytes bytes, std::error_code& error) noexcept {
    error = internal::code_of(pindown_flush(get(), bytes.data(), bytes.size()));
  }
  void flush() { internal::check(pindown_flush_all(get())); }
  void keep_shared(Bytes bytes) { internal::check(pindown_keep_shared(get(), bytes.data(), bytes.size())); }
  void progress() { internal::check(pindown_progress(get())); }
  [[nodiscard]] int fd() {
    int fd = -1;
    internal::check(pindown_cache_fd(get(), &fd));
    return fd;
  }
  [[nodiscard]] Stats stats() { return internal::stats_of(get()); }

  [[nodiscard]] pindown_cache* get() const noexcept { return cache_.get(); }

 private:
  struct Adopt {
    explicit Adopt() = default;
  };
  Cache(Adopt /*tag*/, pindown_cache* cache) noexcept : cache_(cache) {}

  // With a variable of its own, so that a hit's region can stay in a register.
  int acquire_exact(Bytes bytes, uint64_t iova, unsigned rights, pindown_region*& region) noexcept {
    pindown_region* made = nullptr;
    const int status = pindown_acquire_exact(get(), bytes.data(), bytes.size(), iova, rights, &made);
    return region = made, status;
  }

  int create(const pindown_backend& backend, const Options& options) noexcept {
    const pindown_options plain = options.plain();
    pindown_cache* cache = nullptr;
    const int status = pindown_cache_create(&backend, &plain, &cache);
    cache_.reset(cache);
    return status;
  }

  std::unique_ptr<pindown_cache, internal::Destroy<pindown_cache_destroy>> cache_;
};

}  // namespace pindown

#endif  // C++20
