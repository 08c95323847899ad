#include "plugin/preload/symbols.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/preload.h"

struct object read_object(const struct dl_phdr_info* loaded) {
  struct object object = {.loaded = loaded};
  const uintptr_t base = loaded->dlpi_addr;
  for (const ElfW(Phdr)* segment = loaded->dlpi_phdr; segment != loaded->dlpi_phdr + loaded->dlpi_phnum;
       ++segment) {
    if (segment->p_type != PT_DYNAMIC) continue;
    for (const ElfW(Dyn)* entry = (void*)(base + segment->p_vaddr); entry->d_tag != DT_NULL; ++entry) {
      /* glibc adds the base to these, except in an object whose table it cannot write. */
      const uintptr_t value = entry->d_un.d_val;
      void* const address = (void*)(value < base ? base + value : value);
      if (entry->d_tag == DT_SYMTAB) object.symbols = address;
      if (entry->d_tag == DT_STRTAB) object.names = address;
      if (entry->d_tag == DT_GNU_HASH) object.gnu_hash = address;
      if (entry->d_tag == DT_HASH) object.hash = address;
      if (entry->d_tag == DT_VERSYM) object.versions = address;
      if (entry->d_tag == DT_JMPREL) object.relocations[0] = address;
      if (entry->d_tag == DT_PLTRELSZ) object.relocation_bytes[0] = value;
      if (entry->d_tag == DT_RELA) object.relocations[1] = address;
      if (entry->d_tag == DT_RELASZ) object.relocation_bytes[1] = value;
    }
  }
  return object;
}

static uintptr_t page_of(uintptr_t address) { return address & -(uintptr_t)getpagesize(); }

/* 0 if the object does not have the address. */
static int protection_at(const struct object* object, uintptr_t address) {
  int protection = 0;
  for (size_t i = 0; i < object->loaded->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->loaded->dlpi_phdr[i];
    const uintptr_t begin = object->loaded->dlpi_addr + segment->p_vaddr;
    const uintptr_t end = begin + segment->p_memsz;
    if (segment->p_type == PT_GNU_RELRO && address >= page_of(begin) && address < page_of(end))
      return PROT_READ;
    if (segment->p_type == PT_LOAD && address >= begin && address < end) {
      protection = PROT_READ | ((segment->p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                   ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    }
  }
  return protection;
}

bool object_has(const struct object* object, const void* address) {
  return protection_at(object, (uintptr_t)address) != 0;
}

/* Another thread may be loading the object, and not have protected it yet. This operation changes no bit. */
static bool is_writable(void* slot) {
  return syscall(SYS_futex, slot, FUTEX_WAKE_OP_PRIVATE, 0, 0, slot,
                 FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

/* The callers are within dl_iterate_phdr, whose lock keeps two from changing one page at once. */
static bool write_word(const struct object* object, uintptr_t* slot, uintptr_t value) {
  const int protection = protection_at(object, (uintptr_t)slot);
  const bool is_locked = (protection & PROT_WRITE) == 0 && !is_writable(slot);
  void* const page = (void*)page_of((uintptr_t)slot);
  if (is_locked && mprotect(page, 1, protection | PROT_WRITE) != 0) return false;
  *(volatile uintptr_t*)slot = value;
  if (is_locked) mprotect(page, 1, protection);
  return true;
}

static bool defines(const struct object* object, uint32_t index, const char* name) {
  const uint16_t old_version = 0x8000;
  const ElfW(Sym)* symbol = &object->symbols[index];
  return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
         (object->versions == NULL || (object->versions[index] & old_version) == 0) &&
         strcmp(object->names + symbol->st_name, name) == 0;
}

static ElfW(Sym) * definition(const struct object* object, const char* name) {
  if (object->gnu_hash != NULL) {
    const uint32_t* table = object->gnu_hash; /* buckets, first symbol, and words of the Bloom filter */
    const uint32_t* buckets = table + 4 + table[2] * (sizeof(uintptr_t) / sizeof(uint32_t));
    const uint32_t* chain = buckets + table[0] - table[1];
    uint32_t hash = 5381;
    for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t i = buckets[hash % table[0]]; i != 0; i = (chain[i] & 1) != 0 ? 0 : i + 1) {
      if ((chain[i] | 1) == (hash | 1) && defines(object, i, name)) return &object->symbols[i];
    }
  } else if (object->hash != NULL) { /* it is rare, and we use only its count of symbols */
    for (uint32_t i = 1; i < object->hash[1]; ++i) {
      if (defines(object, i, name)) return &object->symbols[i];
    }
  }
  return NULL;
}

const void* function_of(const struct object* object, const char* name) {
  const ElfW(Sym)* symbol = definition(object, name);
  return symbol != NULL ? (void*)(object->loaded->dlpi_addr + symbol->st_value) : NULL;
}

struct redirection {
  const char* name;
  const void* real;
  uintptr_t ours;
  const void* only_in; /* an address in the one object whose calls change */
  bool is_redefined;
  bool has_a_namesake;
  size_t written;
  size_t failed;
};

static int redefine(struct dl_phdr_info* loaded, size_t size, void* context) {
  (void)size;
  struct redirection* job = context;
  const struct object object = read_object(loaded);
  ElfW(Sym)* symbol = definition(&object, job->name);
  if (symbol == NULL) return 0;
  if (loaded->dlpi_addr + symbol->st_value == (uintptr_t)job->real) {
    job->is_redefined = write_word(&object, &symbol->st_value, job->ours - loaded->dlpi_addr);
  } else {
    job->has_a_namesake = true;
  }
  return 0;
}

/* A call that is not bound yet will find the new definition. Without one, we bind it if there is no doubt. */
static int rebind(struct dl_phdr_info* loaded, size_t size, void* context) {
  (void)size;
  struct redirection* job = context;
  const struct object object = read_object(loaded);
  if (job->only_in != NULL && !object_has(&object, job->only_in)) return 0;
  const bool takes_all = job->only_in != NULL || (!job->is_redefined && !job->has_a_namesake);
  for (size_t table = 0; table < 2; ++table) {
    for (size_t i = 0; i < object.relocation_bytes[table] / sizeof(ElfW(Rela)); ++i) {
      const ElfW(Rela)* relocation = &object.relocations[table][i];
      const size_t symbol = ELF64_R_SYM(relocation->r_info);
      uintptr_t* slot = (void*)(loaded->dlpi_addr + relocation->r_offset);
      if (symbol == 0 || (uintptr_t)slot % sizeof(*slot) != 0 ||
          !(takes_all || *slot == (uintptr_t)job->real) ||
          strcmp(object.names + object.symbols[symbol].st_name, job->name) != 0)
        continue;
      ++*(write_word(&object, slot, job->ours) ? &job->written : &job->failed);
    }
  }
  return 0;
}

bool pindown_redirect(const char* name, const void* real, const void* ours) {
  struct redirection job = {.name = name, .real = real, .ours = (uintptr_t)ours};
  dl_iterate_phdr(redefine, &job);
  dl_iterate_phdr(rebind, &job);
  return (job.is_redefined || !job.has_a_namesake) && job.failed == 0;
}

bool pindown_redirect_import(const void* address, const char* name, const void* ours) {
  struct redirection job = {.name = name, .ours = (uintptr_t)ours, .only_in = address};
  dl_iterate_phdr(rebind, &job);
  return job.written != 0 && job.failed == 0;
}
