// <pindown/space.h> for C++20, with the conventions of <pindown/pindown.hpp>.
#pragma once

#include <pindown/space.h>

#include <pindown/pindown.hpp>

namespace pindown {

class Space {
 public:
  explicit Space(ibv_pd* pd, const Options& options = {}) : Space(verbs_backend(pd), options) {}
  explicit Space(const pindown_backend& backend, const Options& options = {}) {
    const pindown_options plain = options.plain();
    pindown_space* space = nullptr;
    internal::check(pindown_space_create(&backend, &plain, &space));
    space_.reset(space);
  }

  void add_slot(uint64_t guest, Bytes host) {
    internal::check(pindown_space_add_slot(get(), guest, const_cast<std::byte*>(host.data()), host.size()));
  }
  void remove_slot(uint64_t guest) { internal::check(pindown_space_remove_slot(get(), guest)); }

  // The context must live until the callback has run.
  void drain_slot(uint64_t guest, void (*drained)(void*), void* context) {
    internal::check(pindown_space_drain_slot(get(), guest, drained, context));
  }
  void keep_shared(uint64_t guest) { internal::check(pindown_space_keep_shared(get(), guest)); }
  void flush(uint64_t guest, size_t length) { internal::check(pindown_space_flush(get(), guest, length)); }
  [[nodiscard]] std::span<std::byte> translate(uint64_t guest, size_t length) {
    void* host = nullptr;
    internal::check(pindown_space_translate(get(), guest, length, &host));
    return {static_cast<std::byte*>(host), length};
  }
  void listen(Listener& listener) {
    const pindown_listener plain = listener.plain();
    internal::check(pindown_cache_listen(pindown_space_cache(get()), &plain));
  }

  // The registration's iova() and sge() hold guest addresses.
  [[nodiscard]] Registration acquire(uint64_t guest, size_t length, Access access) {
    std::error_code error;
    Registration registration = acquire(guest, length, access, error);
    if (error) throw Error(error);
    return registration;
  }
  [[nodiscard]] Registration acquire(uint64_t guest, size_t length, Access access,
                                     std::error_code& error) noexcept {
    pindown_region* region = nullptr;
    error = internal::code_of(
        pindown_space_acquire(get(), guest, length, static_cast<unsigned>(access), &region));
    return {pindown_space_cache(get()), region, guest, length};
  }

  [[nodiscard]] Registration acquire_exact(uint64_t guest, size_t length, Access access) {
    pindown_region* region = nullptr;
    internal::check(
        pindown_space_acquire_exact(get(), guest, length, static_cast<unsigned>(access), &region));
    return {pindown_space_cache(get()), region, guest, length};
  }

  [[nodiscard]] Stats stats() { return internal::stats_of(pindown_space_cache(get())); }
  [[nodiscard]] pindown_space* get() const noexcept { return space_.get(); }

 private:
  std::unique_ptr<pindown_space, internal::Destroy<pindown_space_destroy>> space_;
};

}  // namespace pindown
