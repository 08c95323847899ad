// A sender stripes messages over two RDMA devices, with one lookup for each message. It keeps the receiver's
// keys between messages, and the receiver takes one back when its buffer is unmapped.
#include <sys/mman.h>

#include <algorithm>
#include <iostream>
#include <pindown/pindown.hpp>
#include <set>

#include "loopback/queue_pairs.hpp"

namespace {

using pindown::Access;
constexpr size_t kRails = 2;
constexpr size_t kSize = 64 << 10;
constexpr size_t kStripe = kSize / kRails;

// The sender's copies of the receiver's keys, by the receiver's name for each region. Between two machines,
// each change would be a message.
struct Keys {
  std::array<uint32_t, kRails> rkeys;
};
std::set<const Keys*> peers_keys;

// Nobody holds the region, so none of its keys is still to be sent. They work until this returns, so a real
// receiver would wait here for the sender's answer.
struct Revoker : pindown::Listener {
  void unpinning(const pindown_region* region) noexcept override {
    const std::unique_ptr<Keys> sent(static_cast<Keys*>(pindown_region_data(region)));
    revoked += peers_keys.erase(sent.get());
  }
  size_t revoked = 0;
};

std::span<char> map_buffer(void* at) {
  void* pages = mmap(at, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<char*>(pages), kSize};
}

}  // namespace

int main() try {
  std::vector<pindown::loopback::QueuePairs> rails;
  std::vector<pindown_backend> backends;
  for (size_t rail = 0; rail < kRails; ++rail) {
    auto queues = pindown::loopback::QueuePairs::open(rail);
    if (!queues) throw std::runtime_error("this example needs two RDMA devices with active ports");
    backends.push_back(pindown::verbs_backend(rails.emplace_back(std::move(*queues)).pd()));
  }
  Revoker revoker;
  auto sender = pindown::Cache::over_domains(backends);
  auto receiver = pindown::Cache::over_domains(backends);
  receiver.listen(revoker);

  std::vector<char> message(kSize);
  std::span<char> target = map_buffer(nullptr);
  size_t keys_sent = 0;
  for (char letter = 'a'; letter <= 'j'; ++letter) {
    if (letter == 'f') {
      munmap(target.data(), kSize);
      target = map_buffer(target.data());  // the same address, with new pages
    }
    const pindown::Registration to = receiver.acquire(target, Access::remote_write);
    if (to.data() == nullptr) {
      auto* keys = new Keys{{to.key(0).rkey, to.key(1).rkey}};
      to.set_data(keys);
      peers_keys.insert(keys);
      ++keys_sent;
    }
    const Keys& known = **peers_keys.find(static_cast<Keys*>(to.data()));  // the request to send names them

    std::ranges::fill(message, letter);
    const pindown::Registration from = sender.acquire(message, Access::local_read);
    for (unsigned rail = 0; rail < kRails; ++rail) {
      const ibv_sge stripe{from.iova() + rail * kStripe, kStripe, from.key(rail).lkey};
      rails[rail].write(stripe, to.iova() + rail * kStripe, known.rkeys.at(rail));
    }
    if (!std::ranges::equal(message, target)) throw std::runtime_error("the wrong bytes arrived");
  }
  std::cout << "10 messages arrived whole over two rails. The sender registered " << sender.stats().pins
            << " times. The receiver sent its keys " << keys_sent << " times, and revoked " << revoker.revoked
            << ".\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
