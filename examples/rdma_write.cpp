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
  void* pages = mmap(nullptr, 2 * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  const std::span source(static_cast<char*>(pages), kSize);
  const std::span target(source.data() + kSize, kSize);

  for (char letter = 'a'; letter <= 'f'; ++letter) {
    if (letter == 'd') {
      madvise(source.data(), kSize, MADV_DONTNEED);
      std::cout << "The source's pages are discarded.\n";
    }
    std::ranges::fill(source, letter);

    const pindown::Registration from = cache.acquire(source, Access::local_read);
    const pindown::Registration to = cache.acquire(target, Access::remote_write);
    queues->write(from.sge(), to.iova(), to.rkey());  // waits for the completion

    if (!std::ranges::equal(source, target)) throw std::runtime_error("the wrong bytes arrived");
    std::cout << "'" << letter << "' arrived. Registrations so far: " << cache.stats().pins << '\n';
  }
  const pindown::Stats stats = cache.stats();
  std::cout << "6 writes arrived whole. Registrations: " << stats.pins << ", hits: " << stats.hits
            << ", invalidations: " << stats.invalidations << ".\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
