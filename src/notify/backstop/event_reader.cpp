#include "notify/backstop/event_reader.hpp"

#include <linux/userfaultfd.h>

#include <climits>

#include "base/backoff.hpp"
#include "base/error.hpp"

namespace pindown::detail {
namespace {

constexpr int kBitsPerWord = sizeof(unsigned long) * CHAR_BIT;

}  // namespace

EventReader::EventReader(Listener& listener, const Userfaultfd& userfaultfd, const Descriptor& eventfd)
    : listener_(listener),
      events_(userfaultfd.descriptor()),
      eventfd_(eventfd),
      probe_page_(userfaultfd.probe_page()),
      select_bits_(events_number_ / kBitsPerWord + 1) {
  for (Backoff backoff; !started_;) backoff.pause();
}

int EventReader::number_if_open(const Descriptor& file) {
  const int number = file.get();
  if (number < 0) fail(EBADF, "the program closed the monitor's descriptor as it started");
  return number;
}

void EventReader::run() noexcept {
  own_table_ = leave_shared_table();
  started_ = true;
  while (wait() && take_next_event()) {
  }
  // The watches end with the last descriptor. Until then a change would wait for us, even our own exit's.
  if (own_table_) {
    raw_syscall(SYS_close, events_number_);
    raw_syscall(SYS_close, eventfd_number_);
  }
}

// This needs Linux 5.9, and a seccomp profile that knows close_range.
bool EventReader::leave_shared_table() const noexcept {
  constexpr long kCloseRange = 436;  // on every architecture
  constexpr unsigned kUnshare = 2;
  const auto [low, high] = std::minmax(events_number_, eventfd_number_);
  if (raw_syscall(kCloseRange, high + 1, UINT_MAX, kUnshare) != 0) return false;
  if (low > 0) raw_syscall(kCloseRange, 0, low - 1, 0);
  if (high > low + 1) raw_syscall(kCloseRange, low + 1, high - 1, 0);
  return true;
}

int EventReader::number_of(const Descriptor& file, int at_start) const noexcept {
  return own_table_ ? at_start : file.get();
}

// Unlike poll, select works however low RLIMIT_NOFILE becomes. False if the descriptor is gone.
bool EventReader::wait() noexcept {
  for (long result = 0; number_of(events_, events_number_) >= 0;) {
    if (result == 1) return true;
    if (result < 0) Backoff::sleep();
    select_bits_.back() = 1UL << (events_number_ % kBitsPerWord);
    result = raw_syscall(SYS_pselect6, events_number_ + 1, select_bits_.data(), nullptr, nullptr, nullptr,
                         nullptr);
  }
  listener_.on_event({kAllAddresses, Effect::unmap});
  return false;
}

// False at the last event.
bool EventReader::take_next_event() noexcept {
  listener_.before_event();
  const uint64_t one = 1;
  raw_syscall(SYS_write, number_of(eventfd_, eventfd_number_), &one, sizeof(one));

  uffd_msg message{};
  raw_syscall(SYS_read, number_of(events_, events_number_), &message, sizeof(message));
  const Range range{message.arg.remove.start, message.arg.remove.end};
  const auto [from, to, length] = message.arg.remap;
  // The kernel reports a discard before the pages go, and never says when they have.
  if (message.event == UFFD_EVENT_REMOVE)
    listener_.on_event({range, Effect::unfinished_discard, Origin::unhooked_code});
  if (message.event == UFFD_EVENT_UNMAP) listener_.on_event({range, Effect::unmap, Origin::unhooked_code});
  if (message.event == UFFD_EVENT_REMAP) listener_.on_move({from, from + length}, to);
  listener_.after_event();
  return message.event != UFFD_EVENT_UNMAP || range != probe_page_;
}

}  // namespace pindown::detail
