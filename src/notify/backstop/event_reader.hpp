// The thread that takes the userfaultfd's events and hands them on.
//
// It has a table of descriptors to itself. So a program that closes our descriptors closes only its own
// copies: the watches last, and the reader never reads or writes a file of the program's.
#pragma once

#include <vector>

#include "base/exit_watch.hpp"
#include "base/thread.hpp"
#include "notify/backstop/userfaultfd.hpp"
#include "notify/change.hpp"

namespace pindown::detail {

// It ends at Userfaultfd::close, which must come before its destructor.
class EventReader {
 public:
  // Its calls run on the reader, and may not wait for a thread that has an event.
  class Listener {
   public:
    // Reading an event lets its thread go on, so this comes first. `after_event` follows soon.
    virtual void before_event() noexcept = 0;
    virtual void after_event() noexcept = 0;
    virtual void on_event(const Change& change) noexcept = 0;
    virtual void on_move(Range from, uintptr_t to) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  // It writes to the eventfd before each event. Throws.
  EventReader(Listener& listener, const Userfaultfd& userfaultfd, const Descriptor& eventfd);

 private:
  static int number_if_open(const Descriptor& file);
  void run() noexcept;
  bool leave_shared_table() const noexcept;
  [[nodiscard]] int number_of(const Descriptor& file, int at_start) const noexcept;
  bool wait() noexcept;
  bool take_next_event() noexcept;

  Listener& listener_;
  const Descriptor& events_;
  const Descriptor& eventfd_;
  const int events_number_ = number_if_open(events_);
  const int eventfd_number_ = number_if_open(eventfd_);
  const Range probe_page_;

  std::vector<unsigned long> select_bits_;
  bool own_table_ = false;
  std::atomic<bool> started_ = false;
  ExitWatch exit_watch_;
  Thread thread_{kReaderThread, Thread::Stack::small, [this] { run(); }};
};

}  // namespace pindown::detail
