#include <capstone.h>
#include <emmintrin.h>

#include <array>
#include <string_view>
#include <tuple>

#include "notify/scan/decoder.hpp"

namespace pindown::detail {
namespace {

using Flow = Instruction::Flow;

constexpr uint32_t kLostInACall = 0x0fc7;
constexpr uint32_t kLostInASystemCall = 0x0803;

// The number of the general register that each of Capstone's is a part of, or -1.
constexpr auto kGeneralRegister = [] {
  constexpr std::array<std::array<x86_reg, 5>, 8> kOld{
      {{X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL, X86_REG_AH},
       {X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL, X86_REG_CH},
       {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH},
       {X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL, X86_REG_BH},
       {X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL},
       {X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL},
       {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL},
       {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL}}};
  std::array<int8_t, X86_REG_ENDING> numbers{};
  numbers.fill(-1);
  for (int8_t i = 0; i < 8; ++i) {
    for (const x86_reg part : kOld[i]) numbers[part] = i;
    for (const x86_reg first : {X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B})
      numbers[first + i] = static_cast<int8_t>(8 + i);
  }
  numbers[X86_REG_INVALID] = -1;
  return numbers;
}();

uint32_t bit_of(unsigned name) { return kGeneralRegister[name] >= 0 ? 1U << kGeneralRegister[name] : 0; }

bool is_any(unsigned id, std::initializer_list<x86_insn> ids) { return std::ranges::count(ids, id) != 0; }

Flow flow_of(const cs_insn& decoded) {
  const auto in = [groups = std::span(decoded.detail->groups, decoded.detail->groups_count)](int group) {
    return std::ranges::count(groups, group) != 0;
  };
  const cs_x86_op& operand = decoded.detail->x86.operands[0];
  const unsigned id = decoded.id;
  if (id == X86_INS_SYSCALL) return Flow::system_call;
  if (id == X86_INS_INT) return operand.imm == 0x80 ? Flow::foreign_call : Flow::fault;
  if (is_any(id, {X86_INS_RET, X86_INS_UD2, X86_INS_HLT, X86_INS_INT3})) return Flow::stop;
  if (id == X86_INS_CALL) return Flow::call;
  if (id == X86_INS_JMP) return operand.type == X86_OP_IMM ? Flow::jump : Flow::computed_jump;
  if (is_any(id, {X86_INS_IN,     X86_INS_OUT,    X86_INS_INSB,  X86_INS_INSW,  X86_INS_INSD, X86_INS_OUTSB,
                  X86_INS_OUTSW,  X86_INS_OUTSD,  X86_INS_CLI,   X86_INS_STI,   X86_INS_INT1, X86_INS_LCALL,
                  X86_INS_LJMP,   X86_INS_RETF,   X86_INS_RETFQ, X86_INS_IRETD, X86_INS_CLTS, X86_INS_INVD,
                  X86_INS_WBINVD, X86_INS_SYSRET, X86_INS_WRMSR, X86_INS_RDMSR}))
    return Flow::fault;
  return in(X86_GRP_JUMP) || in(X86_GRP_BRANCH_RELATIVE) ? Flow::branch : Flow::onward;
}

// Capstone's lists of what an instruction writes have gaps, so only the commonest are taken at their word.
uint32_t written_by(const cs_insn& decoded) {
  const cs_detail& detail = *decoded.detail;
  std::span operands(detail.x86.operands, detail.x86.op_count);
  uint32_t written = 0;
  for (const uint16_t name : std::span(detail.regs_write, detail.regs_write_count)) written |= bit_of(name);
  if (is_any(decoded.id, {X86_INS_CMP, X86_INS_TEST, X86_INS_PUSH, X86_INS_NOP})) return written;
  if (is_any(decoded.id, {X86_INS_MOV, X86_INS_MOVABS, X86_INS_MOVZX, X86_INS_MOVSXD, X86_INS_LEA,
                          X86_INS_XOR, X86_INS_AND, X86_INS_OR, X86_INS_ADD, X86_INS_SUB})) {
    operands = operands.first(std::min<size_t>(operands.size(), 1));
  } else if (operands.size() < 2 || decoded.id == X86_INS_CMPXCHG) {
    written |= bit_of(X86_REG_RAX);
  }
  for (const cs_x86_op& operand : operands) written |= operand.type == X86_OP_REG ? bit_of(operand.reg) : 0;
  return written;
}

void note_operands(const cs_insn& decoded, Instruction& instruction) {
  const cs_x86& x86 = decoded.detail->x86;
  instruction.is_movable = instruction.flow == Flow::onward && decoded.id != X86_INS_ENDBR64;
  for (const cs_x86_op& operand : std::span(x86.operands, x86.op_count)) {
    if (operand.type != X86_OP_MEM) continue;
    const bool relative = operand.mem.base == X86_REG_RIP || operand.mem.base == X86_REG_EIP;
    if (relative) instruction.is_movable = false;
    if (relative && decoded.id == X86_INS_LEA) instruction.table = instruction.end() + operand.mem.disp;
    if (operand.mem.base == X86_REG_INVALID && operand.mem.scale == 8) instruction.table = operand.mem.disp;
  }
  const auto& [to, from] = std::tie(x86.operands[0], x86.operands[1]);
  if (x86.op_count != 2 || to.type != X86_OP_REG || to.size < 4) return;
  instruction.is_move = decoded.id == X86_INS_MOV || decoded.id == X86_INS_MOVABS;
  if (decoded.id == X86_INS_XOR && from.type == X86_OP_REG && from.reg == to.reg) {
    instruction.source = Instruction::kConstant;
  } else if (instruction.is_move && from.type == X86_OP_IMM) {
    instruction.source = Instruction::kConstant;
    instruction.constant = static_cast<int32_t>(from.imm);
  } else if (instruction.is_move && from.type == X86_OP_REG) {
    instruction.source = kGeneralRegister[from.reg];
  }
}

// Capstone lags the processors by years. But each new instruction comes after one of a few escapes, and its
// operands are then encoded as an old one's.
struct Extension {
  size_t operands = 0;  // their offset, or 0 if these bytes are no such instruction
  bool has_immediate = false;
  bool is_misread = false;  // Capstone gives some of these a wrong length
  bool is_unfamiliar = false;
};
Extension extension_at(Code code) {
  constexpr std::string_view kPrefixes = "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf2\xf3";
  constexpr std::string_view kWithImmediate = "\x70\x71\x72\x73\xc2\xc4\xc5\xc6";  // in the first map
  const auto byte = [&](size_t offset) { return code.read<uint8_t>(code.address + offset); };
  const auto among = [&](std::string_view set, size_t offset) {
    return set.find(static_cast<char>(byte(offset))) != std::string_view::npos;
  };
  const auto in_map = [&](unsigned map, size_t opcode) -> Extension {
    if (map == 0 || map == 4 || map > 6) return {.is_unfamiliar = map != 0};
    return {opcode + 1, map == 3 || (map == 1 && among(kWithImmediate, opcode)),
            opcode >= 4 && byte(opcode - 4) == 0x62};
  };
  size_t at = 0;
  while (at < 4 && among(kPrefixes, at)) ++at;
  if (byte(at) == 0xd5) return {.is_unfamiliar = true};
  if (byte(at) == 0xc5) return in_map(1, at + 2);
  if (byte(at) == 0xc4) return (byte(at + 1) & 0x18) == 0 ? in_map(byte(at + 1) & 7, at + 3) : Extension();
  if (byte(at) == 0x62) return in_map(byte(at + 1) & 7, at + 4);
  if (byte(at) >> 4 == 4) ++at;
  if (byte(at) != 0x0f) return {};
  if (byte(at + 1) == 0x38 || byte(at + 1) == 0x3a) return in_map(byte(at + 1) == 0x38 ? 2 : 3, at + 2);
  if (byte(at + 1) == 0xb9) return {.operands = at + 2, .is_misread = true};  // ud1
  return among("\x01\x0d\x18\x1c\x1e\xae\xc7", at + 1) ? in_map(1, at + 1) : Extension();
}

}  // namespace

Decoder::Decoder() {
  open(CS_ARCH_X86, CS_MODE_64);
  // Capstone allocates tables at its first use of them, which must not be in a hook.
  constexpr std::array<uint8_t, 2> kSample{0x04, 0x01};
  decode({0, kSample});
}

Instruction Decoder::decode(Code code) noexcept {
  Instruction instruction{code.address};
  const Extension extension = extension_at(code);
  if (!extension.is_misread && ask_capstone(code)) {
    instruction.length = decoded_->size;
    instruction.flow = flow_of(*decoded_);
    instruction.is_filler = decoded_->id == X86_INS_NOP || decoded_->id == X86_INS_INT3;
    note_operands(*decoded_, instruction);
    const Flow flow = instruction.flow;
    if (flow == Flow::branch || flow == Flow::jump)
      instruction.target = decoded_->detail->x86.operands[0].imm;
    if (flow == Flow::onward) instruction.written = written_by(*decoded_);
    if (flow == Flow::call) instruction.written = kLostInACall;
    if (flow == Flow::system_call || flow == Flow::foreign_call) instruction.written = kLostInASystemCall;
    if (flow == Flow::branch &&
        is_any(decoded_->id, {X86_INS_LOOP, X86_INS_LOOPE, X86_INS_LOOPNE, X86_INS_XBEGIN}))
      instruction.written = kLostInASystemCall;
    return instruction;
  }
  if (extension.is_unfamiliar) instruction.flow = Flow::unknown;
  if (extension.operands == 0) return instruction;

  std::array<uint8_t, 7> old{0x8b};  // a move with the same operands
  const Code operands = code.part({code.address + extension.operands, code.address + extension.operands + 6});
  std::ranges::copy(operands.bytes, old.begin() + 1);
  if (!ask_capstone({0, old})) return instruction;
  const size_t length = extension.operands + decoded_->size - 1 + (extension.has_immediate ? 1 : 0);
  if (length > code.bytes.size()) return instruction;
  instruction.length = length;
  instruction.flow = Flow::onward;
  instruction.written = UINT32_MAX;
  return instruction;
}

uintptr_t Decoder::next_candidate(Code code) noexcept {
  constexpr uint16_t kSyscall = 0x050f, kInterrupt = 0x80cd;
  const size_t size = code.bytes.size();
  const auto has_one = [&](size_t offset) {
    const __m128i pairs = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&code.bytes[offset]));
    return _mm_or_si128(_mm_cmpeq_epi16(pairs, _mm_set1_epi16(kSyscall)),
                        _mm_cmpeq_epi16(pairs, _mm_set1_epi16(static_cast<int16_t>(kInterrupt))));
  };
  size_t offset = 0;
  while (offset + 17 <= size && _mm_movemask_epi8(_mm_or_si128(has_one(offset), has_one(offset + 1))) == 0)
    offset += 16;
  for (; offset < size; ++offset) {
    const auto pair = code.read<uint16_t>(code.address + offset);
    if (pair == kSyscall || pair == kInterrupt) break;
  }
  return code.address + offset;
}

Instruction Decoder::next_far_branch(Code code) noexcept {
  const uint8_t* const bytes = code.bytes.data();
  const auto matches = [&](size_t offset, uint8_t bits, uint8_t wanted) {
    const __m128i some = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + offset));
    return _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_and_si128(some, _mm_set1_epi8(static_cast<char>(bits))),
                                            _mm_set1_epi8(static_cast<char>(wanted))));
  };
  size_t offset = 0;
  int found = 0;
  for (; found == 0 && offset + 17 <= code.bytes.size(); offset += found != 0 ? __builtin_ctz(found) : 16)
    found = matches(offset, 0xfe, 0xe8) | (matches(offset, 0xff, 0x0f) & matches(offset + 1, 0xf0, 0x80));
  for (; offset + 5 <= code.bytes.size(); ++offset) {
    const bool conditional = bytes[offset] == 0x0f && bytes[offset + 1] >> 4 == 8;
    if (!conditional && (bytes[offset] & 0xfe) != 0xe8) continue;
    const uintptr_t end = code.address + offset + (conditional ? 6 : 5);
    return {code.address + offset, end + code.read<int32_t>(end - 4)};
  }
  return {code.range().end};
}

}  // namespace pindown::detail
