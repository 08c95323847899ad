// RDMA WRITEs between two queue pairs, from a buffer whose pages are replaced half-way.
#include <sys/mman.h>

#include <algorithm>
#include <iostream>
#include <pindown/pindown.hpp>

#include "loopback/queue_pairs.hpp"

int main() try {
  using pindown::Access;
  auto queues = pindown::loopback::QueuePairs::open();
  if (!queues) throw std::runtime_error("this example needs an RDMA device with an active port");
  pindown::Cache cache(queues->pd());

  constexpr size_t kSize = 64 << 10;
  void* pages = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  const std::span source(static_cast<char*>(pages), kSize);
  std::vector<char> target(kSize);

  for (char letter = 'a'; letter <= 'j'; ++letter) {
    if (letter == 'f') madvise(pages, kSize, MADV_DONTNEED);
    std::ranges::fill(source, letter);

    const pindown::Registration from = cache.acquire(source, Access::local_read);
    const pindown::Registration to = cache.acquire(target, Access::remote_write);
    queues->write(from.sge(), to.iova(), to.rkey());

    if (!std::ranges::equal(source, target)) throw std::runtime_error("the wrong bytes arrived");
  }
  const pindown::Stats stats = cache.stats();
  std::cout << "10 writes arrived whole. Registrations: " << stats.pins << ", hits: " << stats.hits
            << ", invalidations: " << stats.invalidations << ".\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
