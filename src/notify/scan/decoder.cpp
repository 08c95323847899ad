#include "notify/scan/decoder.hpp"

#include <capstone.h>

#include <array>
#include <cstdio>
#include <utility>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

// Capstone does not check all of its allocations. A copy that is ours alone gets memory that cannot run out.
void give_capstone_memory() {
#if defined(PINDOWN_OWN_CAPSTONE)
  alignas(16) static std::array<char, 128 << 10> memory;
  static size_t used;
  static size_t latest;  // it frees only a text that it has just made
  static constexpr auto allocate = [](size_t bytes) -> void* {
    bytes = (bytes + 15) / 16 * 16;
    if (bytes > memory.size() - used) return nullptr;
    latest = std::exchange(used, used + bytes);
    return std::memset(&memory[latest], 0, bytes);
  };
  cs_opt_mem functions{allocate, [](size_t count, size_t size) { return allocate(count * size); },
                       [](void*, size_t) -> void* { return nullptr; },
                       [](void* block) { used = block == &memory[latest] ? latest : used; }, std::vsnprintf};
  cs_option(0, CS_OPT_MEM, reinterpret_cast<size_t>(&functions));
#endif
}

}  // namespace

Decoder& Decoder::get() {
  static Decoder decoder;
  return decoder;
}

void Decoder::open(int architecture, int mode) {
  give_capstone_memory();
  const cs_err status = cs_open(static_cast<cs_arch>(architecture), static_cast<cs_mode>(mode), &capstone_);
  if (status != CS_ERR_OK) fail(EOPNOTSUPP, "Capstone does not start: ", cs_strerror(status));
  cs_option(capstone_, CS_OPT_DETAIL, CS_OPT_ON);
  decoded_ = cs_malloc(capstone_);
  if (decoded_ == nullptr) throw std::bad_alloc();
}

bool Decoder::ask_capstone(Code code) noexcept {
  const uint8_t* bytes = code.bytes.data();
  size_t size = std::min(code.bytes.size(), kLongest);
  uint64_t address = code.address;
  return cs_disasm_iter(capstone_, &bytes, &size, &address, decoded_);
}

}  // namespace pindown::detail
