#include "recycle/recycling.hpp"

#include <mutex>

#include "recycle/allocator.h"
#include "recycle/recycler.hpp"

#pragma weak pindown_preload_attach_1

namespace pindown::detail {
namespace {

std::mutex starting;
std::atomic<Recycler*> recycler;
std::atomic<const char*> latest_obstacle;

// Calls the member, unless there is no recycler.
template <auto member, typename Result, typename... Arguments>
Result if_running(Arguments... arguments) {
  Recycler* const running = recycler.load(std::memory_order_acquire);
  return running != nullptr ? (running->*member)(arguments...) : Result();
}

constexpr pindown_recycler kCalls{if_running<&Recycler::allocate>, if_running<&Recycler::park>,
                                  if_running<&Recycler::before_resize>, if_running<&Recycler::give_back>,
                                  if_running<&Recycler::stop>};

// A fork would copy each parked block that is pinned.
void give_back_before_fork() { kCalls.give_back(); }

void forget_parents_recycler() {
  new (&starting) std::mutex;
  if (Recycler* parents = recycler.exchange(nullptr)) parents->close_descriptors();
}

const char* try_to_start() noexcept try {
  if (pindown_preload_attach_1 == nullptr) return "the program was not started by `pindown run`";
  if (const char* obstacle = pindown_preload_attach_1(&kCalls)) return obstacle;
  static const int status = pthread_atfork(give_back_before_fork, nullptr, forget_parents_recycler);
  if (status != 0) throw std::bad_alloc();
  const std::lock_guard locked(starting);
  if (recycler == nullptr) recycler = new Recycler;
  return nullptr;
} catch (const std::exception&) {
  return "there is no memory or no thread to spare";
}

}  // namespace

const char* start_recycling() noexcept { return latest_obstacle = try_to_start(); }

const char* why_not_recycling() noexcept { return latest_obstacle; }

RecycledCounts* recycled_counts() noexcept {
  Recycler* const running = recycler;
  return running != nullptr ? &running->counts() : nullptr;
}

}  // namespace pindown::detail
