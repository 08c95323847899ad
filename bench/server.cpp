// A server that allocates each reply, fills it, sends it through io_uring over loopback TCP, and frees it.
// A send needs a fixed buffer, and BENCH_SENDER says how it gets one: `pindown`, `pin` or `copy`.
#include <liburing.h>
#include <malloc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstring>
#include <optional>
#include <pindown/pindown.hpp>

#include "support.hpp"

namespace bench {
namespace {

// A connection whose far end drops what it gets.
class Connection {
 public:
  Connection() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int yes = 1;
    require(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, generic, &size) == 0 && connect(near_, generic, size) == 0 &&
                setsockopt(near_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes)) == 0,
            "connect");
    receiver_ = std::thread([this, far = accept(listener, nullptr, nullptr)] {
      for (ssize_t got = 0; (got = recv(far, nullptr, 64 * kMiB, MSG_TRUNC)) > 0;) received_ += got;
      close(far);
    });
    close(listener);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    close(near_);
    receiver_.join();
    require(received_ == sent_, "receiving every byte");
  }

  void send(io_uring* ring, const char* bytes, size_t length, uint32_t fixed_buffer) {
    for (const char* const end = bytes + length; bytes < end;) {
      io_uring_prep_write_fixed(io_uring_get_sqe(ring), near_, bytes, end - bytes, 0,
                                static_cast<int>(fixed_buffer));
      io_uring_cqe* completion = nullptr;
      require(io_uring_submit_and_wait(ring, 1) == 1 && io_uring_wait_cqe(ring, &completion) == 0 &&
                  completion->res > 0,
              "write_fixed");
      bytes += completion->res;
      io_uring_cqe_seen(ring, completion);
    }
    sent_ += length;
  }

 private:
  const int near_ = socket(AF_INET, SOCK_STREAM, 0);
  size_t sent_ = 0;
  size_t received_ = 0;
  std::thread receiver_;
};

// The argument is a reply's size in KiB. With `keeps`, malloc keeps freed memory for later replies. Otherwise
// each reply is a new mapping. Eight replies are alive at a time.
void serve(benchmark::State& state, bool keeps) {
  const char* setting = std::getenv("BENCH_SENDER");
  const std::string_view sender = setting != nullptr ? setting : "pindown";
  require(sender == "pindown" || sender == "pin" || sender == "copy", "reading BENCH_SENDER");
  const size_t size = state.range(0) * kKiB;
  mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 1024 * kMiB);

  pindown::Uring uring;
  const pindown_backend backend = uring.backend();
  const auto with_pin = [&](char* bytes, size_t length, auto use) {
    void* handle = nullptr;
    uint32_t index = 0;
    uint32_t unused = 0;
    require(backend.pin(backend.context, bytes, length, reinterpret_cast<uintptr_t>(bytes), 0, &handle) == 0,
            "pin");
    backend.keys(backend.context, handle, &index, &unused);
    use(index);
    backend.unpin(backend.context, handle);
  };
  Connection connection;
  const auto serve_with = [&](auto send) {
    std::array<char*, 8> replies{};
    const auto give_back = [&](char* reply) {
      keeps || reply == nullptr ? std::free(reply) : void(munmap(reply, size));
    };
    size_t next = 0;
    for (auto _ : state) {
      char*& reply = replies[next++ % replies.size()];
      give_back(reply);
      reply = static_cast<char*>(
          keeps ? std::malloc(size)
                : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      std::memset(reply, static_cast<int>(next), size);
      send(reply);
    }
    std::ranges::for_each(replies, give_back);
  };

  if (sender == "pindown") {
    pindown::Cache cache(uring);
    serve_with([&](char* reply) {
      connection.send(uring.ring(), reply, size,
                      cache.acquire({reply, size}, pindown::Access::local_read).lkey());
    });
  } else if (sender == "pin") {
    serve_with([&](char* reply) {
      with_pin(reply, size, [&](uint32_t index) { connection.send(uring.ring(), reply, size, index); });
    });
  } else {
    const Memory pool(256 * kKiB, MAP_POPULATE);  // small enough to stay in the processor's cache
    with_pin(pool.data(), pool.size(), [&](uint32_t index) {
      serve_with([&](const char* reply) {
        for (size_t at = 0; at < size; at += pool.size()) {
          const size_t length = std::min(pool.size(), size - at);
          std::memcpy(pool.data(), reply + at, length);
          connection.send(uring.ring(), pool.data(), length, index);
        }
      });
    });
  }
}

void sizes(benchmark::internal::Benchmark* family) { family->UseRealTime()->Arg(4)->Arg(64)->Arg(1024); }
BENCHMARK_CAPTURE(serve, from_the_heap, true)->Apply(sizes);
BENCHMARK_CAPTURE(serve, from_new_mappings, false)->Apply(sizes);

}  // namespace
}  // namespace bench
