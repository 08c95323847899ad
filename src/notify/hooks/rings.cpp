#include "notify/hooks/rings.hpp"

#include "base/thread_list.hpp"
#include "notify/maps/mappings.hpp"

namespace pindown::detail {
namespace {

// From <linux/io_uring.h>, which older systems lack.
constexpr std::string_view kRingsName = "anon_inode:[io_uring]";
constexpr uint64_t kEntriesOffset = 0x10000000;
constexpr uint32_t kPolled = 1U << 1, kInOwnMemory = 1U << 14;
constexpr uint8_t kMadvise = 25;
struct Entry {
  uint8_t operation;
  uint64_t long_length, address;
  uint32_t length, advice;
  std::array<uint64_t, 4> unused;
};

// Every entry is read at each submission, which spares following each ring's head. So there may be only so
// many.
constexpr size_t kMostEntries = 2048;

bool is_a_ring(int file) {
  std::array<char, 32> name{};
  raw_syscall(SYS_readlinkat, AT_FDCWD, path_of_descriptor(file).data(), name.data(), name.size() - 1);
  return name.data() == kRingsName;
}

}  // namespace

void Rings::survey() noexcept {
  size_t mapped = 0;
  any_ = true;  // from now an unmap waits for the list to be read
  doubt_.with_lock(lock_, [&] {
    Mappings().for_each([&](const Mapping& mapping) {
      std::array<char, 32> name{};
      if (mapping.offset == kEntriesOffset)
        read_file_name(mapping.range, std::span(name).first(name.size() - 1));
      if (name.data() != kRingsName) return true;
      add(mapping.range);
      return ++mapped != 0;
    });
    any_ = !entries_.empty();
  });
  size_t open = 0;
  for_each_numbered_entry(open_to_read("/proc/thread-self/fd"), [&](int file) {
    open += is_a_ring(file) ? 1 : 0;
    return true;
  });
  if (open > mapped) doubt_.raise("an io_uring whose entries cannot be found");
  if (mapped == 0) return;
  // Before Linux 5.12 the kernel's poller is no thread of the process.
  bool polled = kernel_is_before("5.12");
  for_each_thread([&](pid_t id) {
    polled = polled ||
             std::string_view(thread_status(id).value_or(ThreadStatus()).name.data()).starts_with("iou-sqp");
    return true;
  });
  if (polled) doubt_.raise("an io_uring that the kernel polls");
}

void Rings::before_setup(uintptr_t parameters) noexcept {
  std::array<uint32_t, 3> sizes_and_flags{};
  copy_if_readable(parameters, sizes_and_flags);
  if ((sizes_and_flags[2] & kPolled) != 0) doubt_.raise("an io_uring that the kernel polls");
  if ((sizes_and_flags[2] & kInOwnMemory) != 0) doubt_.raise("an io_uring whose entries cannot be found");
}

void Rings::after_map(Range range, int file, uint64_t offset) noexcept {
  if (offset == kEntriesOffset && is_a_ring(file)) doubt_.with_lock(lock_, [&] { add(range); });
}

void Rings::add(Range entries) noexcept {
  size_t bytes = entries.size();
  entries_.for_each_overlap(kAllAddresses, [&](Range other) { bytes += other.size(); });
  if (bytes > kMostEntries * sizeof(Entry) || !entries_.add(entries))
    return doubt_.raise("more entries of io_uring than a hook can read");
  any_ = true;
}

void Rings::before_unmap(Range range) noexcept {
  if (any_) doubt_.with_lock(lock_, [&] { entries_.erase_at_least(range); });
}

// The kernel makes the call later, on a thread of its own. An entry that has been used stays until it is
// overwritten, and is then reported again.
void Rings::before_submit() noexcept {
  doubt_.with_lock(lock_, [&] {
    entries_.for_each_overlap(kAllAddresses, [&](Range entries) {
      for (; !entries.empty(); entries.begin += page_size()) {
        if (doubt_.is_present() && !is_readable(entries.begin)) continue;  // it was unmapped unseen
        for (const volatile Entry& entry :
             std::span(static_cast<Entry*>(entries.pointer()), page_size() / sizeof(Entry))) {
          if (entry.operation != kMadvise || !advice_discards(entry.advice)) continue;
          const uint64_t length = entry.long_length != 0 ? entry.long_length : entry.length;
          dispatcher_.report({pages_of(entry.address, length), Effect::unfinished_discard, Origin::ring});
        }
      }
    });
  });
}

}  // namespace pindown::detail
