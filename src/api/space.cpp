// Guest address spaces: the entry points of <pindown/space.h>.
#include <pindown/space.h>

#include <shared_mutex>
#include <vector>

#include "api/handles.hpp"

using namespace pindown::detail;

struct pindown_space {
 public:
  // It must come first, for the hit. That needs no slot, as regions are found by guest address.
  pindown_cache* cache = nullptr;

  pindown_region* acquire(uint64_t guest, size_t length, unsigned access, bool exact) {
    const std::shared_lock reading = read();
    const auto [iova_offset, bounds, count] = slots_under(guest, length);
    return unwrap(cache)->acquire(
        {{guest - iova_offset, length, iova_offset, access}, exact, bounds, nullptr, count == 1});
  }

  void* translate(uint64_t guest, size_t length) {
    const std::shared_lock reading = read();
    return reinterpret_cast<void*>(guest - slots_under(guest, length).iova_offset);
  }

  void flush(uint64_t guest, size_t length) {
    const Range wanted = guest_pages(guest, length);
    const std::shared_lock reading = read();
    for (size_t i = first_ending_above(guest); i < slots_.size() && slots_[i].begin < wanted.end; ++i)
      unwrap(cache)->flush(on_host(wanted.intersection(slots_[i]), slots_[i].iova_offset),
                           slots_[i].iova_offset);
  }

  void keep_shared(uint64_t guest) {
    const std::shared_lock reading = read();
    const Slot& slot = slots_[slot_beginning_at(guest)];
    unwrap(cache)->accept_promise(on_host(slot, slot.iova_offset));
  }

  void add(uint64_t guest, void* host, size_t length) {
    const Range pages = checked_pages(host, length);
    if ((guest | reinterpret_cast<uintptr_t>(host) | length) % page_size() != 0) {
      fail(EINVAL, "a slot's addresses and length must be multiples of ", page_size());
    }
    check_iova(host, length, guest);
    const std::unique_lock writing = write();
    const size_t index = first_ending_above(guest);
    if (index < slots_.size() && slots_[index].begin < guest + length) {
      fail(EEXIST, "the slot overlaps the one at guest address 0x", std::hex, slots_[index].begin);
    }
    if (slots_.size() == PINDOWN_MAX_SLOTS) fail(ENOSPC, "a space has ", PINDOWN_MAX_SLOTS, " slots at most");
    slots_.insert(slots_.begin() + static_cast<ptrdiff_t>(index),
                  {{guest, guest + length}, guest - pages.begin});
  }

  // Returns the slot's range on the host, and its iova offset.
  std::pair<Range, uint64_t> remove(uint64_t guest) {
    const std::unique_lock writing = write();
    const size_t index = slot_beginning_at(guest);
    const uint64_t iova_offset = slots_[index].iova_offset;
    const Range host = on_host(slots_[index], iova_offset);
    unwrap(cache)->flush(host, iova_offset);
    slots_.erase(slots_.begin() + static_cast<ptrdiff_t>(index));
    return {host, iova_offset};
  }

 private:
  struct Slot : Range {  // of guest addresses
    uint64_t iova_offset;
  };

  // The lock prefers readers, so a writer keeps new ones out while it waits.
  std::shared_lock<std::shared_mutex> read() {
    const std::lock_guard passing(gate_);
    return std::shared_lock(mutex_);
  }
  std::unique_lock<std::shared_mutex> write() {
    const std::lock_guard passing(gate_);
    return std::unique_lock(mutex_);
  }

  static Range on_host(Range guest, uint64_t iova_offset) {
    return {guest.begin - iova_offset, guest.end - iova_offset};
  }

  static Range guest_pages(uint64_t guest, size_t length) {
    if (length == 0) fail(EINVAL, "the length is zero");
    const Range pages = pages_of(guest, length);
    if (pages.empty()) fail(EINVAL, length, " bytes at guest address 0x", std::hex, guest, " wrap around");
    return pages;
  }

  // These two need the lock.
  struct Slots {
    uint64_t iova_offset;
    Range on_host;
    size_t count;
  };
  [[nodiscard]] Slots slots_under(uint64_t guest, size_t length) const {
    const Range wanted = guest_pages(guest, length);
    const size_t first = first_ending_above(guest);
    size_t index = first;
    for (uint64_t at = guest; at < wanted.end; at = slots_[index++].end) {
      if (index == slots_.size() || slots_[index].begin > at)
        fail(EFAULT, "no slot has guest address 0x", std::hex, at);
      if (slots_[index].iova_offset != slots_[first].iova_offset) {
        fail(EXDEV, "the slots that meet at guest address 0x", std::hex, at,
             " are not contiguous on the host");
      }
    }
    const uint64_t iova_offset = slots_[first].iova_offset;
    return {iova_offset, on_host({slots_[first].begin, slots_[index - 1].end}, iova_offset), index - first};
  }
  [[nodiscard]] size_t slot_beginning_at(uint64_t guest) const {
    const size_t index = first_ending_above(guest);
    if (index == slots_.size() || slots_[index].begin != guest)
      fail(ENOENT, "no slot begins at guest address 0x", std::hex, guest);
    return index;
  }

  [[nodiscard]] size_t first_ending_above(uint64_t guest) const noexcept {
    return std::ranges::partition_point(slots_, [guest](const Slot& slot) { return slot.end <= guest; }) -
           slots_.begin();
  }

  std::vector<Slot> slots_;  // in order of guest address
  std::mutex gate_;
  std::shared_mutex mutex_;  // shared for the whole of a miss, so that a removal finds every region
};

namespace {

pindown_space& checked(pindown_space* space) {
  require(space, "the space");
  return *space;
}

}  // namespace

int pindown_space_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_space** space) {
  return c_boundary([&] {
    pindown_space*& result = result_slot(space);
    auto made = std::make_unique<pindown_space>();
    const int status = pindown_cache_create(backend, options, &made->cache);
    if (status == 0) result = made.release();
    return status;
  });
}

void pindown_space_destroy(pindown_space* space) {
  pindown_cache_destroy(pindown_space_cache(space));
  delete space;
}

pindown_cache* pindown_space_cache(pindown_space* space) { return space != nullptr ? space->cache : nullptr; }

int pindown_space_add_slot(pindown_space* space, uint64_t guest, void* host, size_t length) {
  return c_boundary([&] { checked(space).add(guest, host, length); });
}

int pindown_space_remove_slot(pindown_space* space, uint64_t guest) {
  return c_boundary([&] { checked(space).remove(guest); });
}

int pindown_space_acquire(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                          pindown_region** region) {
  return pindown_inline_space_acquire(space, guest, length, access, region);
}

int pindown_inline_finish_space(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                pindown_region** region) {
  if (space != nullptr && region != nullptr &&
      unwrap(space->cache)->finish_hit(*region, {guest, length, PINDOWN_INLINE_IN_SPACE, access}))
    return 0;
  return c_boundary([&] {
    pindown_region*& result = result_slot(region);
    result = checked(space).acquire(guest, length, access, false);
  });
}

int pindown_space_acquire_exact(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                pindown_region** region) {
  return c_boundary([&] {
    pindown_region*& result = result_slot(region);
    result = checked(space).acquire(guest, length, access, true);
  });
}

int pindown_space_drain_slot(pindown_space* space, uint64_t guest, void (*drained)(void*), void* context) {
  return c_boundary([&] {
    if (drained == nullptr) fail(EINVAL, "the callback is NULL");
    auto waiter = std::make_unique<DrainWaiters::Waiter>();  // first, as nothing may fail after the removal
    waiter->drained = drained;
    waiter->context = context;
    std::tie(waiter->pages, waiter->iova_offset) = checked(space).remove(guest);
    unwrap(space->cache)->add_waiter(std::move(waiter));
  });
}

int pindown_space_keep_shared(pindown_space* space, uint64_t guest) {
  return c_boundary([&] { checked(space).keep_shared(guest); });
}

int pindown_space_translate(pindown_space* space, uint64_t guest, size_t length, void** host) {
  return c_boundary([&] {
    void*& result = result_slot(host);
    result = checked(space).translate(guest, length);
  });
}

int pindown_space_flush(pindown_space* space, uint64_t guest, size_t length) {
  return c_boundary([&] { checked(space).flush(guest, length); });
}
