#include <capstone.h>

#include <array>

#include "notify/scan/decoder.hpp"

namespace pindown::detail {
namespace {

using Flow = Instruction::Flow;

constexpr uint32_t kLostInACall = 0x4007ffff;

int8_t general_register(unsigned name) {
  if (name >= ARM64_REG_W0 && name <= ARM64_REG_W30) return static_cast<int8_t>(name - ARM64_REG_W0);
  if (name >= ARM64_REG_X0 && name <= ARM64_REG_X28) return static_cast<int8_t>(name - ARM64_REG_X0);
  if (name == ARM64_REG_X29) return 29;
  return name == ARM64_REG_X30 ? 30 : -1;
}

uint32_t bit_of(unsigned name) { return general_register(name) >= 0 ? 1U << general_register(name) : 0; }

bool is_any(unsigned id, std::initializer_list<arm64_insn> ids) { return std::ranges::count(ids, id) != 0; }

Flow flow_of(const cs_insn& decoded) {
  const unsigned id = decoded.id;
  const arm64_cc condition = decoded.detail->arm64.cc;
  if (id == ARM64_INS_SVC) return Flow::system_call;
  if (id == ARM64_INS_B && (condition == ARM64_CC_INVALID || condition == ARM64_CC_AL)) return Flow::jump;
  if (is_any(id, {ARM64_INS_B, ARM64_INS_CBZ, ARM64_INS_CBNZ, ARM64_INS_TBZ, ARM64_INS_TBNZ}))
    return Flow::branch;
  if (id == ARM64_INS_BR) return Flow::computed_jump;
  if (id == ARM64_INS_BL || id == ARM64_INS_BLR) return Flow::call;
  return id == ARM64_INS_RET || id == ARM64_INS_BRK ? Flow::stop : Flow::onward;
}

}  // namespace

Decoder::Decoder() {
  open(CS_ARCH_ARM64, CS_MODE_ARM);
  // Capstone allocates tables at its first use of them, which must not be in a hook.
  constexpr std::array<uint8_t, 4> kSample{0x1f, 0x20, 0x03, 0xd5};
  decode({0, kSample});
}

// One that Capstone does not know is taken for a call, which may do anything.
Instruction Decoder::decode(Code code) noexcept {
  Instruction instruction{code.address};
  instruction.length = kLongest;
  if (code.bytes.size() < kLongest) return instruction;
  if (!ask_capstone(code)) {
    const auto word = code.read<uint32_t>(code.address);
    instruction.flow = word >> 16 == 0 ? Flow::stop : Flow::call;  // the first is padding, and undefined
    instruction.written = UINT32_MAX;
    return instruction;
  }
  const cs_arm64& arm = decoded_->detail->arm64;
  const std::span operands(arm.operands, arm.op_count);
  const unsigned id = decoded_->id;
  const Flow flow = instruction.flow = flow_of(*decoded_);
  if (flow == Flow::branch || flow == Flow::jump) instruction.target = operands.back().imm;
  if (flow == Flow::call) instruction.written = kLostInACall;
  if (flow == Flow::system_call) instruction.written = 1;
  if (flow != Flow::onward) return instruction;

  instruction.is_filler = id == ARM64_INS_NOP;
  instruction.is_move = id == ARM64_INS_MOV || id == ARM64_INS_MOVZ;
  const bool writes_only_the_first =
      instruction.is_move ||
      is_any(id, {ARM64_INS_MOVK, ARM64_INS_MOVN, ARM64_INS_ADD, ARM64_INS_SUB, ARM64_INS_AND, ARM64_INS_ORR,
                  ARM64_INS_EOR, ARM64_INS_SXTW, ARM64_INS_CSEL});
  instruction.is_movable = writes_only_the_first || instruction.is_filler;
  for (const cs_arm64_op& operand : writes_only_the_first ? operands.first(1) : operands) {
    if (operand.type == ARM64_OP_REG) instruction.written |= bit_of(operand.reg);
    if (operand.type == ARM64_OP_MEM && arm.writeback) instruction.written |= bit_of(operand.mem.base);
  }
  if (!instruction.is_move || operands.size() != 2 || operands[1].shift.value != 0) return instruction;
  if (operands[1].type == ARM64_OP_REG) instruction.source = general_register(operands[1].reg);
  if (operands[1].type == ARM64_OP_IMM) {
    instruction.source = Instruction::kConstant;
    instruction.constant = static_cast<int32_t>(operands[1].imm);
  }
  return instruction;
}

// The kernel ignores the immediate of an svc.
uintptr_t Decoder::next_candidate(Code code) noexcept {
  uintptr_t at = (code.address + 3) & ~uintptr_t{3};
  while (at < code.range().end && (code.read<uint32_t>(at) & 0xffe0001f) != 0xd4000001) at += 4;
  return std::min(at, code.range().end);
}

Instruction Decoder::next_far_branch(Code code) noexcept {
  for (uintptr_t at = (code.address + 3) & ~uintptr_t{3}; at < code.range().end; at += 4) {
    const auto word = code.read<uint32_t>(at);
    if ((word & 0x7c000000) == 0x14000000) return {at, at + (static_cast<int32_t>(word << 6) >> 4)};
  }
  return {code.range().end};
}

}  // namespace pindown::detail
