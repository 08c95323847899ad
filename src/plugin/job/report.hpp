// The format of a process's statistics, in a file or live. docs/operators.md describes it.
#pragma once

#include <pindown/pindown.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <optional>
#include <string>

namespace pindown::job {

inline constexpr const char* kReportFormat = "pindown-stats";
inline constexpr int kReportVersion = 2;

struct Counter {
  const char* name;
  uint64_t pindown_stats::*field;
  bool may_be_missing = false;  // from the files of 0.2.0 and before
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
    {"recycled", &pindown_stats::recycled, true},
});

// A running process answers on an abstract socket, which vanishes with it. The name goes on with the user's
// id, a slash and the pid.
inline constexpr std::string_view kSocketPrefix = "pindown/";
inline std::string socket_prefix(uid_t user) {
  return std::string(kSocketPrefix) + std::to_string(user) + "/";
}

struct SocketAddress {
  explicit SocketAddress(const std::string& name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1)) {}
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

// Anyone can reach an abstract socket, or make one of any name, so both ends check.
inline std::optional<uid_t> user_at_other_end(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer.uid)
                                                                        : std::nullopt;
}
inline bool may_see(uid_t viewer, uid_t owner) { return viewer == owner || viewer == 0; }

}  // namespace pindown::job
