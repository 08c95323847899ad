#include "plugin/job/imports.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "base/range.hpp"

namespace pindown::job {
namespace {

// A word through which a loaded object calls a function.
struct Slot {
  void** word;
  bool read_only;
  const void* object;  // an address in it
};

void add_slots(const dl_phdr_info& object, const char* name, std::vector<Slot>& slots) {
  const uintptr_t base = object.dlpi_addr;
  std::array<uintptr_t, DT_NUM> tags{};
  detail::Range read_only;
  for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    const uintptr_t begin = base + segment.p_vaddr;
    if (segment.p_type == PT_GNU_RELRO)
      read_only = {detail::pages_of(begin, 1).begin, detail::pages_of(begin + segment.p_memsz, 1).begin};
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(begin); entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag > 0 && entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
    }
  }
  // The loader adds the base to these, except in an object whose table it cannot write.
  const auto address = [&](int tag) { return tags[tag] < base ? base + tags[tag] : tags[tag]; };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  for (const auto& [table, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const auto* first = reinterpret_cast<const ElfW(Rela)*>(address(table));
    for (const auto& relocation : std::span(first, tags[bytes] / sizeof(*first))) {
      const size_t symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol == 0 || std::strcmp(names + symbols[symbol].st_name, name) != 0) continue;
      const uintptr_t word = base + relocation.r_offset;
      slots.push_back({reinterpret_cast<void**>(word), read_only.contains({word, word + 1}), symbols});
    }
  }
}

std::vector<Slot> slots_for(const char* name) {
  std::vector<dl_phdr_info> objects;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*object);
    return 0;
  };
  dl_iterate_phdr(add, &objects);
  std::vector<Slot> slots;
  for (const dl_phdr_info& object : objects) add_slots(object, name, slots);
  return slots;
}

bool write(const Slot& slot, void* function) {
  const detail::Range page = detail::pages_of(slot.word, 1);
  if (slot.read_only && mprotect(page.pointer(), page.size(), PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot.word, function, __ATOMIC_RELEASE);
  if (slot.read_only) mprotect(page.pointer(), page.size(), PROT_READ);
  return true;
}

Dl_info object_at(const void* address) {
  Dl_info object{};
  dladdr(address, &object);
  return object;
}

}  // namespace

// After dlopen(RTLD_LOCAL), only the object's own dependencies have the function.
void* function_seen_from(const void* address, const char* name) noexcept {
  void* function = dlsym(dlopen(nullptr, RTLD_LAZY), name);
  if (function != nullptr) return function;
  void* object = dlopen(object_at(address).dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (object == nullptr) return nullptr;
  function = dlsym(object, name);
  dlclose(object);
  return function;
}

bool redirect_import(const void* address, const char* name, void* ours) noexcept try {
  bool written = false;
  for (const Slot& slot : slots_for(name)) {
    if (object_at(slot.object).dli_fbase == object_at(address).dli_fbase)
      written = write(slot, ours) || written;
  }
  return written;
} catch (const std::bad_alloc&) {
  return false;
}

bool redirect_every_import(const char* name, const void* real, void* ours) noexcept try {
  bool all = true;
  for (const Slot& slot : slots_for(name)) {
    if (function_seen_from(slot.object, name) == real) all = write(slot, ours) && all;
  }
  return all;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace pindown::job
