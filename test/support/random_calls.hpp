// Random calls that change memory, and sends from it. They stay in a zone of addresses that is their own.
#pragma once

#include <sys/shm.h>

#include <cstring>
#include <random>

#include "support/support.hpp"

namespace pindown::test {

class RandomCalls {
 public:
  static constexpr size_t kZonePages = 64;

  // One call and its outcome. It has no pointers, so a child can pass it to its parent.
  struct Step {
    std::array<char, 80> call;
    long result;  // a page of the zone, 0, or a negative errno
    size_t mappings;
    bool stale;
  };

  // Without a cache, a send only writes its bytes. Only one of these at a time may have the heap.
  RandomCalls(char* zone, bool with_heap, loopback::Channel& channel, Cache* cache)
      : zone_(zone), channel_(channel), cache_(cache) {
    if (!with_heap) return;
    sbrk(static_cast<intptr_t>(-reinterpret_cast<uintptr_t>(sbrk(0)) % kPage));
    heap_ = static_cast<char*>(sbrk(0));
  }

  // The seed alone decides the call, so a shorter sequence can leave any out.
  Step make(uint32_t seed) {
    using C = RandomCalls;
    static constexpr std::array kCalls{
        &C::map,    &C::map,         &C::map,    &C::map,  &C::unmap,  &C::protect,       &C::protect,
        &C::advise, &C::discard_raw, &C::resize, &C::move, &C::attach, &C::move_break,    &C::touch,
        &C::send,   &C::send,        &C::send,   &C::send, &C::flush,  &C::send_from_heap};
    random_.seed(seed);
    step_ = {};
    count_ = 1 + pick(pick(4) == 0 ? 24 : 4);
    first_ = pick(kZonePages - count_ + 1);
    step_.result = (this->*one_of(kCalls))();
    step_.mappings = count_mappings({zone_, kZonePages * kPage});
    if (heap_pages_ != 0) step_.mappings += count_mappings({heap_, heap_pages_ * kPage});
    return step_;
  }

 private:
  size_t pick(size_t choices) { return (random_() >> 8) % choices; }
  template <typename T, size_t size>
  T one_of(const std::array<T, size>& choices) {
    return choices[pick(size)];
  }
  int some_protection() {
    return one_of(std::array{kReadWrite, kReadWrite, kReadWrite, PROT_READ, PROT_NONE});
  }

  [[nodiscard]] char* at() const { return zone_ + first_ * kPage; }
  [[nodiscard]] size_t length() const { return count_ * kPage; }
  void describe(const char* call, size_t a = 0, size_t b = 0) {
    std::snprintf(step_.call.data(), step_.call.size(), "%s(pages %zu to %zu, %zu, %#zx)", call, first_,
                  first_ + count_, a, b);
  }
  static long result(int status) { return status == 0 ? 0 : -errno; }
  long result(void* address) const {
    return address != MAP_FAILED ? (static_cast<char*>(address) - zone_) / static_cast<long>(kPage) : -errno;
  }

  long map() {
    const int protection = some_protection();
    const int flags = one_of(std::array{MAP_FIXED, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_FIXED | MAP_POPULATE});
    describe("mmap", protection, flags);
    return result(mmap(at(), length(), protection, kAnonymous | flags, -1, 0));
  }
  long unmap() { return describe("munmap"), result(munmap(at(), length())); }
  long protect() {
    const int protection = some_protection();
    return describe("mprotect", protection), result(mprotect(at(), length(), protection));
  }
  long advise() {
    const int advice =
        one_of(std::array{MADV_DONTNEED, MADV_DONTNEED, MADV_FREE, MADV_DONTDUMP, MADV_DODUMP});
    return describe("madvise", advice), result(madvise(at(), length(), advice));
  }
  long discard_raw() {
    return describe("raw discard"), inline_syscall(SYS_madvise, at(), length(), MADV_DONTNEED);
  }
  long resize() {
    const size_t count = 1 + pick(std::min(kZonePages - first_, 2 * count_ + 2));
    return describe("mremap in place", count), result(mremap(at(), length(), count * kPage, 0));
  }
  long move() {
    const size_t count = pick(2) == 0 ? count_ : 1 + pick(8);
    const size_t to = pick(kZonePages - count + 1);
    describe("mremap elsewhere", to, count);
    // From Linux 6.17 several mappings can move at once. The first may then join what the second is about to
    // replace, in place of a watched neighbour, which we cannot prevent.
    if (count_mappings({at(), length()}) > 1) munmap(zone_ + to * kPage, count * kPage);
    return result(mremap(at(), length(), count * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, zone_ + to * kPage));
  }
  long attach() {
    const int flags = pick(2) == 0 ? SHM_REMAP : 0;
    const bool detach = pick(2) == 0;
    describe("shmat", detach ? 1 : 0, flags);
    const int id = shmget(IPC_PRIVATE, length(), 0600);
    const long attached = result(shmat(id, at(), flags));
    shmctl(id, IPC_RMID, nullptr);
    if (attached >= 0 && detach) shmdt(at());
    return attached;
  }
  long move_break() {
    describe("brk", first_);
    if (heap_ == nullptr) return 0;
    heap_pages_ = first_;
    return result(brk(heap_ + heap_pages_ * kPage));
  }

  long write(std::span<char> bytes) {
    // It fails where a write would fault, having touched the pages before that.
    if (const long error = result(madvise(bytes.data(), bytes.size(), detail::kPopulateWrite))) return error;
    std::memset(bytes.data(), static_cast<int>(1 + pick(255)), bytes.size());
    return 0;
  }
  long write_and_send(std::span<char> bytes) {
    if (const long refused = write(bytes); refused != 0 || cache_ == nullptr) return refused;
    std::error_code error;
    const Registration held = cache_->acquire(bytes, kWrite, error);
    const bool of_a_segment = error && std::strstr(pindown_last_error(), "before Linux 6.5") != nullptr;
    if (error) return of_a_segment ? 0 : -error.value();
    const std::string arrived = channel_.transmit(held.sge());
    step_.stale = arrived != std::string_view(bytes.data(), bytes.size());
    return 0;
  }
  long touch() { return describe("touch"), write({at(), length()}); }
  long send() { return describe("send"), write_and_send({at(), length()}); }
  long send_from_heap() {
    describe("send from the heap");
    return first_ + count_ <= heap_pages_ ? write_and_send({heap_ + first_ * kPage, length()}) : 0;
  }
  long flush() {
    if (cache_ != nullptr) cache_->flush({at(), length()});
    return describe("flush"), 0;
  }

  char* const zone_;
  loopback::Channel& channel_;
  Cache* const cache_;
  char* heap_ = nullptr;
  size_t heap_pages_ = 0;

  std::minstd_rand random_;
  size_t first_ = 0;
  size_t count_ = 0;
  Step step_{};
};

}  // namespace pindown::test
