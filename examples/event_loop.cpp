// One epoll loop waits for completions, and for changes to registered memory.
#include <sys/epoll.h>
#include <sys/mman.h>

#include <array>
#include <iostream>
#include <pindown/monitor.hpp>

#include "loopback/queue_pairs.hpp"

int main() try {
  auto queues = pindown::loopback::QueuePairs::open();
  if (!queues) throw std::runtime_error("this example needs an RDMA device with an active port");
  pindown::Monitor monitor(queues->context());

  constexpr uint32_t kSize = 64 << 10;
  constexpr uint64_t kDeviceAddress = 0x10000;
  void* pages =
      mmap(nullptr, 2UL * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  pindown::MemoryRegion region =
      pindown::reg_mr(queues->pd(), {pages, 2UL * kSize}, kDeviceAddress, pindown::Access::remote_write);

  const int poller = epoll_create1(EPOLL_CLOEXEC);
  for (const int fd : {queues->channel()->fd, monitor.fd()}) {
    epoll_event wanted{EPOLLIN, {.fd = fd}};
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &wanted);
  }
  ibv_req_notify_cq(queues->cq(), 0);
  queues->post(IBV_WR_RDMA_WRITE, {kDeviceAddress, kSize, region->lkey}, kDeviceAddress + kSize,
               region->rkey);

  for (epoll_event ready{}; region && epoll_wait(poller, &ready, 1, -1) == 1;) {
    if (ready.data.fd == queues->channel()->fd) {
      ibv_cq* cq = nullptr;
      void* unused = nullptr;
      if (ibv_get_cq_event(queues->channel(), &cq, &unused) != 0)
        throw std::runtime_error("ibv_get_cq_event");
      ibv_ack_cq_events(cq, 1);
      queues->complete();
      std::cout << "The write has completed, so the program unmaps its buffer.\n";
      munmap(pages, 2UL * kSize);
      continue;
    }
    std::array<pindown::Notification, 16> buffer{};
    for (const pindown::Notification& change : monitor.get(buffer)) {
      std::cout << "The region with lkey " << pindown::region_of(change)->lkey
                << " is stale, and is deregistered.\n";
      region.reset();
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
