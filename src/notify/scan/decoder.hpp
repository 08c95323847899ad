// Reads this processor's machine code, through Capstone. Each processor has a file that implements it.
#pragma once

#include "notify/scan/instruction.hpp"

struct cs_insn;

namespace pindown::detail {

// Not thread-safe. Safe beneath malloc.
class Decoder {
 public:
#if defined(__x86_64__)
  static constexpr size_t kShortest = 1, kLongest = 15;
  static constexpr int kNumberRegister = 0;
  static constexpr uint32_t kCallRegisters = 0x07c5;  // the number's and the arguments'
#else
  static constexpr size_t kShortest = 4, kLongest = 4;
  static constexpr int kNumberRegister = 8;
  static constexpr uint32_t kCallRegisters = 0x013f;
#endif

  // The process's one. The first call may allocate, and throws if Capstone does not know this processor.
  static Decoder& get();
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // The first instruction of the code.
  Instruction decode(Code code) noexcept;

  // These two search bytes, far faster than a decoder could. What they find may be part of another
  // instruction.

  // The first place that could be a system call, or the end of the code.
  static uintptr_t next_candidate(Code code) noexcept;
  // The first that could be a jump or a call of long reach. Its address is the end of the code if there is
  // none.
  static Instruction next_far_branch(Code code) noexcept;

 private:
  Decoder();
  void open(int architecture, int mode);
  bool ask_capstone(Code code) noexcept;

  size_t capstone_ = 0;
  cs_insn* decoded_ = nullptr;
};

}  // namespace pindown::detail
