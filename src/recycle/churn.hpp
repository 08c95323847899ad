// Which sizes the program frees and soon allocates again. Thread-safe.
#pragma once

#include <array>
#include <bit>
#include <chrono>

#include "base/relaxed.hpp"

namespace pindown::detail {

// Since the machine started, to within a few.
using Milliseconds = std::chrono::milliseconds;
// How long a block stays parked, and so what counts as soon.
inline constexpr Milliseconds kIdleTime{3000};

class Churn {
 public:
  // A block may be a little larger than what was asked for, and so be of the next class.
  void note_allocation(size_t bytes, Milliseconds now) noexcept {
    for (Class* size : {&class_of(bytes), &class_of(bytes) + 1}) {
      if (now < Milliseconds(size->freed_until) && Milliseconds(size->churns_until) != now + kIdleTime)
        size->churns_until = now + kIdleTime;
    }
  }
  // Returns whether a block of this size is likely to be wanted soon.
  bool note_free(size_t bytes, Milliseconds now) noexcept {
    Class& size = class_of(bytes);
    if (Milliseconds(size.freed_until) != now + kIdleTime) size.freed_until = now + kIdleTime;
    return now < Milliseconds(size.churns_until);
  }

 private:
  // Many threads read these, so they are written only when they change.
  struct Class {
    Relaxed<Milliseconds> freed_until;
    Relaxed<Milliseconds> churns_until;
  };

  Class& class_of(size_t bytes) noexcept { return classes_[std::bit_width(bytes)]; }

  std::array<Class, 66> classes_;
};

}  // namespace pindown::detail
