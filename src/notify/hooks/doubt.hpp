// Whether anything in the process could change pages where no hook would see it.
#pragma once

#include <string_view>

#include "notify/dispatcher.hpp"

namespace pindown::detail {

// Thread-safe, and safe beneath malloc. When doubt comes or goes, every region ends.
class Doubt {
 public:
  explicit Doubt(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  [[nodiscard]] bool is_present() const noexcept { return is_lasting() || is_passing_; }
  [[nodiscard]] bool is_lasting() const noexcept { return lasting_.is_written; }
  // The first cause, or null if there is no doubt.
  [[nodiscard]] const char* text() const noexcept {
    return is_lasting() ? lasting_.text.data() : is_passing_ ? passing_.text.data() : nullptr;
  }

  // For good: unseen code may since have made more.
  void raise(std::string_view cause, std::string_view file = {}) noexcept {
    if (is_lasting()) return;
    lasting_.write(cause, file);
    end_every_region();
  }
  // Only a debugger can stop the holder of a hook's lock. If one has, this raises doubt in place of the body.
  template <typename Body>
  auto with_lock(SpinLock& lock, Body body,
                 std::chrono::seconds patience = std::chrono::seconds(10)) noexcept {
    if (!lock.try_lock_for(patience)) {
      raise("a thread that is stopped inside a hook");
      return decltype(body())();
    }
    const std::lock_guard locked(lock, std::adopt_lock);
    return body();
  }

  // While another library patches code, as UCX and Open MPI do. One thread at a time may call these.
  void begin_passing(std::string_view file) noexcept {
    passing_.write("writable code", file);
    if (!is_passing_.exchange(true)) end_every_region();
  }
  void end_passing() noexcept {
    if (!is_passing_) return;
    end_every_region();  // first, while hits still probe
    is_passing_ = false;
    dispatcher_.increment_all_counters();
  }

 private:
  struct Cause {
    void write(std::string_view cause, std::string_view file) noexcept {
      if (is_taken.exchange(true)) {
        for (Backoff backoff; !is_written;) backoff.pause();
        return;
      }
      size_t size = 0;
      for (const std::string_view part : {cause, std::string_view(file.empty() ? "" : " in "), file})
        size += part.copy(&text[size], text.size() - 1 - size);
      is_written = true;
    }

    std::atomic<bool> is_taken = false;
    std::atomic<bool> is_written = false;
    std::array<char, 640> text{};
  };

  void end_every_region() noexcept {
    dispatcher_.report({kAllAddresses, Effect::discard});
    dispatcher_.increment_all_counters();
  }

  Dispatcher& dispatcher_;
  Cause lasting_;
  Cause passing_;
  std::atomic<bool> is_passing_ = false;
};

}  // namespace pindown::detail
