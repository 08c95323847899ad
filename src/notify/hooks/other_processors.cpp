// A processor that has no hooks. Every process there has doubt, and nothing else here is ever called.
#include "notify/hooks/machine_code.hpp"
#include "notify/scan/decoder.hpp"

namespace pindown::detail {

bool can_keep_registers() noexcept { return false; }
uintptr_t site_of(const SystemCall& /*call*/) noexcept { return 0; }
uintptr_t return_address_of(const SystemCall& /*call*/) noexcept { return 0; }
uintptr_t function_called_before(uintptr_t /*return_address*/) noexcept { return 0; }
MachineCode jump(uintptr_t, uintptr_t) noexcept { return {}; }
MachineCode short_jump(uintptr_t, uintptr_t) noexcept { return {}; }
MachineCode stub(uintptr_t, std::span<const uint8_t>, uintptr_t, const bool*) noexcept { return {}; }

Decoder::Decoder() = default;
Instruction Decoder::decode(Code code) noexcept { return {code.address}; }
uintptr_t Decoder::next_candidate(Code code) noexcept { return code.range().end; }
Instruction Decoder::next_far_branch(Code code) noexcept { return {code.range().end}; }

}  // namespace pindown::detail
