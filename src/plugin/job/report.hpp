// The format of a process's statistics, in a file or live. docs/operators.md describes it.
#pragma once

#include <pindown/pindown.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <string>

namespace pindown::job {

inline constexpr const char* kReportFormat = "pindown-stats";
inline constexpr int kReportVersion = 2;

struct Counter {
  const char* name;
  uint64_t pindown_stats::*field;
};
inline constexpr auto kCounters = std::to_array<Counter>({
    {"hits", &pindown_stats::hits},
    {"misses", &pindown_stats::misses},
    {"invalidations", &pindown_stats::invalidations},
    {"evictions", &pindown_stats::evictions},
    {"merges", &pindown_stats::merges},
    {"uncached", &pindown_stats::uncached},
    {"failures", &pindown_stats::failures},
    {"pins", &pindown_stats::pins},
    {"unpins", &pindown_stats::unpins},
    {"bytes_registered", &pindown_stats::bytes_registered},
    {"regions", &pindown_stats::regions},
    {"bytes", &pindown_stats::bytes},
    {"peak_bytes", &pindown_stats::peak_bytes},
});

// A running process answers on an abstract socket, which vanishes with it. The name ends in its pid.
inline std::string socket_prefix() { return "pindown/" + std::to_string(geteuid()) + "/"; }

struct SocketAddress {
  explicit SocketAddress(const std::string& name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1)) {}
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

// Anyone can reach an abstract socket, so both ends check.
inline bool peer_is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace pindown::job
