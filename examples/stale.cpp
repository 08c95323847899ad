// A naive cache sends old bytes from a buffer that was mapped anew. pindown sends the right ones.
#include <sys/mman.h>

#include <chrono>
#include <cstring>
#include <iostream>
#include <pindown/pindown.hpp>

#include "loopback/loopback.hpp"

constexpr size_t kSize = 256 << 10;

static char* map_buffer(void* where, const char* text) {
  void* buffer =
      mmap(where, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (buffer == MAP_FAILED) throw std::bad_alloc();
  return static_cast<char*>(std::memcpy(buffer, text, std::strlen(text)));
}

static double nanoseconds_each(int times, auto work) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < times; ++i) work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / times;
}

int main() try {
  using pindown::Access;
  const auto channel = pindown::loopback::open();
  const auto send = [&](const pindown::Registration& from) {
    return channel->transmit(from.sge()).substr(0, 9);
  };
  pindown::Cache cache(channel->backend());
  std::cout << "Pinning through " << channel->name() << ".\n";

  const std::span buffer(map_buffer(nullptr, "old bytes"), kSize);
  // The naive cache registers the address once, and trusts it from then on.
  const pindown::Registration naive = cache.acquire(buffer, Access::local_read, {.exact = true});
  send(cache.acquire(buffer, Access::local_read));

  munmap(buffer.data(), kSize);
  if (map_buffer(buffer.data(), "new bytes") != buffer.data())
    throw std::runtime_error("the address was taken");

  const std::string ours = send(cache.acquire(buffer, Access::local_read));
  std::cout << "The buffer was unmapped, and mapped again with \"new bytes\".\n"
            << "  a naive cache sends \"" << send(naive) << "\"\n"
            << "  pindown sends       \"" << ours << "\"\n";

  const double pin =
      nanoseconds_each(16, [&] { cache.acquire(buffer, Access::local_read, {.exact = true}).reset(); });
  const double hit = nanoseconds_each(100'000, [&] { cache.acquire(buffer, Access::local_read).reset(); });
  std::cout << std::fixed;
  std::cout.precision(0);
  std::cout << "Registering 256 KiB takes " << pin << " ns here, and a hit takes " << hit << " ns.\n";
  return ours == "new bytes" ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
