// A guest fills work requests with its own addresses, and the hypervisor posts them untranslated.
#include <sys/mman.h>

#include <iostream>
#include <pindown/space.hpp>

#include "loopback/queue_pairs.hpp"

constexpr size_t kSlot = 1 << 20;
constexpr uint64_t kHigh = 1ULL << 32;

// All that the guest knows of: addresses in its own memory.
struct Copy {
  uint64_t from;
  uint64_t to;
  size_t length;
};

int main() try {
  using pindown::Access;
  auto queues = pindown::loopback::QueuePairs::open();
  if (!queues) throw std::runtime_error("this example needs an RDMA device with an active port");

  // The hypervisor gives the guest memory at address 0, and at 4 GiB.
  void* pages = mmap(nullptr, 2 * kSlot, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  char* low = static_cast<char*>(pages);
  char* high = low + kSlot;
  pindown::Space space(queues->pd());
  space.add_slot(0, {low, kSlot});
  space.add_slot(kHigh, {high, kSlot});
  const auto serve = [&](const Copy& copy) {
    const pindown::Registration from = space.acquire(copy.from, copy.length, Access::local_read);
    const pindown::Registration to = space.acquire(copy.to, copy.length, Access::remote_write);
    queues->write(from.sge(), copy.to, to.rkey());
  };

  // The guest writes at 0, has the device copy that to 4 GiB, and reads it there.
  const auto guest = [&](std::string_view text) {
    text.copy(low, text.size());
    serve({0, kHigh, text.size()});
    std::cout << "The guest reads \"" << std::string_view(high, text.size()) << "\".\n";
  };

  guest("a first message");
  guest("a second, by two hits");
  madvise(pages, 2 * kSlot, MADV_DONTNEED);  // the balloon takes the guest's pages
  guest("a third, after ballooning");

  space.remove_slot(kHigh);
  try {
    guest("a fourth, after unplugging");
  } catch (const pindown::Error& error) {
    std::cout << "The hypervisor refuses a fourth: " << error.what() << ".\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
