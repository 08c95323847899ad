// The thread that takes the userfaultfd's events and posts them to the dispatcher.
//
// It has a table of descriptors to itself. So a program that closes our descriptors closes only its own
// copies: the watches last, and the reader never reads or writes a file of the program's.
#pragma once

#include <vector>

#include "base/exit_watch.hpp"
#include "base/thread.hpp"
#include "notify/dispatcher.hpp"
#include "notify/userfaultfd.hpp"

namespace pindown::detail {

// It ends at Userfaultfd::close, which must come before its destructor.
class EventReader {
 public:
  // `reads` is odd from when the reader moves the counters until it has posted the event. It writes to the
  // eventfd whenever it moves them. Throws.
  EventReader(Dispatcher& dispatcher, const Userfaultfd& userfaultfd, const Descriptor& eventfd,
              std::atomic<unsigned>& reads);

 private:
  static int number_if_open(const Descriptor& file);
  void run() noexcept;
  bool leave_shared_table() const noexcept;
  [[nodiscard]] int number_of(const Descriptor& file, int at_start) const noexcept;
  bool wait() noexcept;
  bool post_next_event() noexcept;

  Dispatcher& dispatcher_;
  const Descriptor& events_;
  const Descriptor& eventfd_;
  const int events_number_ = number_if_open(events_);
  const int eventfd_number_ = number_if_open(eventfd_);
  const Range probe_page_;
  std::atomic<unsigned>& reads_;

  std::vector<unsigned long> select_bits_;
  bool own_table_ = false;
  std::atomic<bool> started_ = false;
  ExitWatch exit_watch_;
  Thread thread_{kReaderThread, Thread::Stack::small, [this] { run(); }};
};

}  // namespace pindown::detail
