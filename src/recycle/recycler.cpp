#include "recycle/recycler.hpp"

#include "base/chores.hpp"

#include <linux/futex.h>

#include <mutex>

#include "recycle/block_pages.hpp"
#include "recycle/glibc_block.hpp"
#include "recycle/registered_marks.hpp"

namespace pindown::detail {
namespace {

constexpr Milliseconds kShortestNap{5};
constexpr Milliseconds kLongestNap{250};

Milliseconds now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return Milliseconds(time.tv_sec * 1000 + time.tv_nsec / 1'000'000);
}

Milliseconds time_to_fill(size_t bytes, size_t bytes_a_millisecond) {
  return std::clamp(Milliseconds(bytes / bytes_a_millisecond), kShortestNap, kLongestNap);
}

void* from_glibc(const Wanted& wanted, bool zeroed) {
  return zeroed ? __libc_calloc(1, wanted.bytes) : __libc_memalign(wanted.alignment, wanted.bytes);
}

}  // namespace

// Threads that collide go to their own arenas for a while, so that our one lock never holds them up.
bool Recycler::try_lock() noexcept {
  Relaxed<uint8_t>& calls_to_skip = skips_[spread(pthread_self()) >> (64 - kSkipBits)].calls;
  if (calls_to_skip != 0) {
    calls_to_skip = calls_to_skip - 1;
    return false;
  }
  if (lock_.try_lock_briefly()) return true;
  calls_to_skip = 16;
  return false;
}

void* Recycler::allocate(size_t bytes, size_t alignment, bool zeroed) noexcept {
  churn_.note_allocation(bytes, now());
  const Wanted wanted{bytes, alignment, current_node()};
  if (!try_lock()) return from_glibc(wanted, zeroed);
  const bool any_parked = blocks_.parked_bytes() != 0;
  std::optional<Block> block = blocks_.lend(wanted, slack());
  lock_.unlock();
  if (!any_parked) return from_glibc(wanted, zeroed);

  const bool is_short_of_room = !block && counts_towards_a_look(bytes) && excess_with(bytes) != 0;
  if (is_short_of_room && !zeroed && bytes > kReusedByGlibc && try_lock()) {
    block = blocks_.unpark_nearest(wanted, kReusedByGlibc);
    lock_.unlock();
  }
  // The kernel's zeros cost nothing until they are touched.
  if (block && zeroed && (!is_resident(block->bytes) || is_sparse(block->bytes))) {
    before_resize(block->bytes.pointer(), 0);
    release(*std::exchange(block, std::nullopt));
  }
  if (is_short_of_room) release(excess_with(block ? bytes - std::min(bytes, block->bytes.size()) : bytes));
  void* address = block ? block->bytes.pointer() : nullptr;
  // To resize it ends its registrations, but keeps most of its pages.
  if (block && is_short_of_room && (address = __libc_realloc(address, bytes)) == nullptr) release(*block);
  if (address == nullptr) return allocate_beside_parked(wanted, zeroed);
  counts_.note_loan();
  return zeroed ? std::memset(address, 0, bytes) : address;
}

// The heap may grow only once glibc has had all of it, so that it is never larger than it would have been.
void* Recycler::allocate_beside_parked(const Wanted& wanted, bool zeroed) noexcept {
  const void* heap_end = sbrk(0);
  void* address = from_glibc(wanted, zeroed);
  const auto is_in_heap = [](const Block& block) { return !has_own_mapping(block.bytes); };
  if (address == nullptr ? !give_back() : sbrk(0) == heap_end || release(SIZE_MAX, is_in_heap) == 0)
    return address;
  __libc_free(address);
  if (try_lock()) {
    heap_pause_.begin(now(), counts_.blocks());
    lock_.unlock();
  }
  return from_glibc(wanted, zeroed);
}

bool Recycler::park(void* address, bool threshold_is_fixed) noexcept {
  Block block{bytes_of_block(address)};
  const bool is_in_heap = !has_own_mapping(block.bytes);
  // We cannot see another arena grow around it.
  if (is_in_heap && !is_in_main_heap(block.bytes)) return false;
  block.parked_at = now();
  block.is_registered = registered_marks.remove(block.bytes);
  // glibc reuses the rest of its heap well, and better without us.
  block.would_be_refaulted = churn_.note_free(block.bytes.size(), block.parked_at) &&
                             (!is_in_heap || is_at_top_of_heap(block.bytes));
  if (!try_lock()) return false;
  std::unique_lock locked(lock_, std::adopt_lock);
  if (const std::optional<Block> freed_twice = blocks_.unpark(address)) {
    locked.unlock();
    release(*freed_twice);  // so that glibc finds the program's mistake
    return false;
  }
  const std::optional<Block> lent = blocks_.end_loan(address);
  const bool was_lent = lent && lent->bytes == block.bytes;
  block.is_registered = block.is_registered || (was_lent && lent->is_registered);
  if (!(block.is_registered || block.would_be_refaulted) ||
      (is_in_heap && heap_pause_.lasts(block.parked_at)))
    return false;

  if (was_lent) block.node = lent->node;
  const size_t parked = blocks_.parked_bytes() + block.bytes.size();
  // If glibc would have reused it too, the program must already leave it as it found it.
  if (!was_lent || threshold_is_fixed || block.bytes.size() > kReusedByGlibc || parked > most_to_park_) {
    locked.unlock();
    if (!was_lent) block.node = current_node();
    if (parked > most_to_park(block.parked_at) || !lies_on_node(block.bytes, block.node) ||
        !(is_in_heap || reset_mapping(block.bytes)))
      return false;
    if (counts_towards_a_look(block.bytes.size()) || peak_ == 0) note_peak();
    if (!try_lock()) return false;
    locked = std::unique_lock(lock_, std::adopt_lock);
  }
  const bool was_touched = was_lent && lent->mark && *lent->mark != marked_word(block.bytes);
  if (block.would_be_refaulted) block.mark = mark(block.bytes);
  const std::optional<Block> oldest = blocks_.park(block);
  if (was_lent) counts_.note_return(*lent, was_touched, blocks_.parked_bytes(), threshold_is_fixed);
  most_parked_ = std::max(most_parked_, blocks_.parked_bytes());
  const bool wakes = most_parked_ > wake_above_;
  if (wakes) wake_above_ = SIZE_MAX;
  locked.unlock();
  if (oldest) release(*oldest);
  if (wakes) wake();
  return true;
}

void Recycler::before_resize(void* address, size_t bytes) noexcept {
  if (!try_lock()) return;
  blocks_.end_loan(address);
  const bool any_parked = blocks_.parked_bytes() != 0;
  lock_.unlock();
  const size_t growth = bytes - std::min(bytes, malloc_usable_size(address));
  if (any_parked && counts_towards_a_look(growth)) release(excess_with(growth));
}

bool Recycler::give_back() noexcept { return release(SIZE_MAX) != 0; }

void Recycler::stop() noexcept {
  if (stopped_.exchange(true)) return;
  wake();
  thread_.reset();
}

// Threads may lose each other's counts, for which our own thread makes up.
bool Recycler::counts_towards_a_look(size_t bytes) noexcept {
  const bool due = bytes >= slack() / 4 - std::min<size_t>(bytes_since_look_, slack() / 4);
  bytes_since_look_ = due ? 0 : bytes_since_look_ + bytes;
  return due;
}

// A parked block's next user may leave it untouched, and nothing can take its pages back then. So there must
// be room for several times as much.
size_t Recycler::most_to_park(Milliseconds time) noexcept {
  constexpr size_t kNodesPace = size_t{32} << 20;  // in bytes a millisecond
  if (time >= Milliseconds(next_look_around_)) {
    const size_t room = gauge_.room();
    most_to_park_ = room / 4;
    next_look_around_ = time + time_to_fill(room, kNodesPace);
  }
  return most_to_park_;
}

void Recycler::note_peak() noexcept {
  const size_t resident = gauge_.resident_bytes();
  if (!try_lock()) return;
  const size_t ours = blocks_.parked_bytes() + blocks_.wasted_bytes();
  peak_ = std::max<size_t>(peak_, resident - std::min(resident, ours));
  lock_.unlock();
}

size_t Recycler::excess_with(size_t coming) noexcept {
  const size_t allowed = peak_ + slack();
  const size_t resident = gauge_.resident_bytes();
  const size_t expected = resident + std::min(coming, SIZE_MAX / 2);
  return resident != 0 ? expected - std::min(expected, allowed) : SIZE_MAX;
}

size_t Recycler::release(size_t bytes, const Choice& is_chosen) noexcept {
  size_t released = 0;
  while (released < bytes && lock_.try_lock_for(Milliseconds(100))) {
    const std::optional<Block> block = blocks_.unpark_oldest(is_chosen);
    lock_.unlock();
    if (!block) break;
    release(*block);
    released += block->bytes.size();
  }
  return released;
}

void Recycler::release(const Block& block) noexcept {
  __libc_free(block.bytes.pointer());
  if (block.is_registered) unpins_are_due_ = true;
}

void Recycler::wake() noexcept {
  ++wakes_;
  raw_syscall(SYS_futex, &wakes_, FUTEX_WAKE_PRIVATE, 1);
}

// Memory also grows with no call of malloc, as the program or its neighbours touch what they have. So this
// looks again before they could have filled the room, and sleeps for good once nothing is parked.
void Recycler::watch() noexcept {
  constexpr size_t kOwnPace = size_t{2} << 20;  // in bytes a millisecond
  while (true) {
    const uint32_t wakes = wakes_;
    if (stopped_) return;
    most_to_park(now());
    release(SIZE_MAX, [this, time = now()](const Block& block) {
      return blocks_.parked_bytes() > most_to_park_ || time - block.parked_at > kIdleTime;
    });
    while (release(excess_with(0)) != 0) {
    }
    if (unpins_are_due_.exchange(false)) Chores::hurry();

    std::unique_lock locked(lock_);
    const size_t parked = std::exchange(most_parked_, blocks_.parked_bytes());
    const bool matters = parked > slack() / 2;
    wake_above_ = parked == 0 ? 0 : matters ? SIZE_MAX : slack() / 2;
    locked.unlock();
    const Milliseconds own = time_to_fill(slack() / 2, kOwnPace);
    const Milliseconds nap =
        matters ? std::clamp(Milliseconds(next_look_around_) - now(), kShortestNap, own) : kLongestNap;
    const timespec timeout{0, std::chrono::nanoseconds(nap).count()};
    raw_syscall(SYS_futex, &wakes_, FUTEX_WAIT_PRIVATE, wakes, parked != 0 ? &timeout : nullptr);
  }
}

}  // namespace pindown::detail
