// What the scan needs to know of an instruction, on any processor.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "base/range.hpp"

namespace pindown::detail {

struct Instruction {
  enum class Flow : uint8_t {
    onward,
    call,
    branch,  // to the target, or onward
    jump,
    computed_jump,
    stop,
    system_call,
    foreign_call,  // a system call of another architecture's, which has no hook
    fault,         // a program that came here would get a signal
    unknown,       // newer than we are, and so of any length
  };
  // The values of `source` that are no register.
  static constexpr int8_t kComputed = -1;
  static constexpr int8_t kConstant = -2;

  [[nodiscard]] uintptr_t end() const { return address + length; }
  [[nodiscard]] bool is_valid() const { return flow != Flow::fault && flow != Flow::unknown; }
  [[nodiscard]] bool goes_on() const {
    return flow != Flow::jump && flow != Flow::computed_jump && flow != Flow::stop;
  }

  uintptr_t address = 0;
  uintptr_t target = 0;  // of a branch or a jump
  uintptr_t table = 0;   // an address that it names, where a jump table could be
  int32_t constant = 0;
  uint32_t written = 0;       // a bit for each general register that it may change
  int8_t source = kComputed;  // of the new value, if it only copies one
  uint8_t length = 1;
  Flow flow = Flow::fault;
  bool is_move = false;
  bool is_filler = false;   // as between functions
  bool is_movable = false;  // it would do the same at another address
};

// Bytes of a program, and the address that it gives them.
struct Code {
  [[nodiscard]] Range range() const { return {address, address + bytes.size()}; }
  [[nodiscard]] Code part(Range wanted) const {
    wanted = wanted.intersection(range());
    return wanted.empty() ? Code{range().end, {}}
                          : Code{wanted.begin, bytes.subspan(wanted.begin - address, wanted.size())};
  }
  [[nodiscard]] Code from(uintptr_t begin) const { return part({std::max(begin, address), UINTPTR_MAX}); }
  // Zero if it is not all there.
  template <typename T>
  [[nodiscard]] T read(uintptr_t at) const {
    T value{};
    if (at - address < bytes.size() && sizeof(T) <= bytes.size() - (at - address))
      std::memcpy(&value, &bytes[at - address], sizeof(T));
    return value;
  }

  uintptr_t address = 0;
  std::span<const uint8_t> bytes;
};

}  // namespace pindown::detail
