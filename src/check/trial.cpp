#include "check/trial.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <map>

namespace pindown::check {
namespace {

constexpr unsigned kSecondsAllowed = 100;

class PindownSubject final : public Subject {
 public:
  PindownSubject(const pindown_backend& backend, pindown_monitor_kind monitor) : cache_(backend, {monitor}) {}
  void with_handle(char* address, size_t length, const std::function<void(void*)>& use) override {
    use(cache_.acquire({address, length}, Access::local_write).handle());
  }

 private:
  Cache cache_;
};

class DeafSubject final : public Subject {
 public:
  explicit DeafSubject(const pindown_backend& backend) : backend_(backend) {}
  void with_handle(char* address, size_t length, const std::function<void(void*)>& use) override {
    const auto [entry, is_new] = handles_.try_emplace({address, length});
    if (is_new) {
      const int status = backend_.pin(backend_.context, address, length, reinterpret_cast<uintptr_t>(address),
                                      PINDOWN_ACCESS_LOCAL_WRITE, &entry->second);
      if (status != 0) throw std::system_error(-status, std::generic_category(), "pin");
    }
    use(entry->second);
  }

 private:
  pindown_backend backend_;
  std::map<std::pair<char*, size_t>, void*> handles_;
};

// How the trial's process hands back its outcome.
struct Report {
  Outcome::Verdict verdict;
  bool hit_before;
  bool hit_after;
  std::array<char, 500> detail;
};

}  // namespace

MakeSubject pindown_subject(pindown_monitor_kind monitor) {
  return [monitor](const pindown_backend& backend) {
    return std::make_unique<PindownSubject>(backend, monitor);
  };
}

MakeSubject deaf_subject() {
  return [](const pindown_backend& backend) { return std::make_unique<DeafSubject>(backend); };
}

Trial::Trial(const MakeSubject& make_subject) {
  pindown_backend counting{};
  counting.struct_size = sizeof(counting);
  counting.context = this;
  counting.pin = [](void* self, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
    Trial& trial = *static_cast<Trial*>(self);
    ++trial.pins_;
    return trial.real_.pin(trial.real_.context, addr, length, iova, access, handle);
  };
  counting.unpin = [](void* self, void* handle) {
    const pindown_backend& real = static_cast<Trial*>(self)->real_;
    real.unpin(real.context, handle);
  };
  counting.why_not_keep = real_.why_not_keep;
  subject_ = make_subject(counting);
}

void Trial::transfer(char* address, size_t length) {
  pattern_ = pattern_ % 251 + 1;
  std::memset(address, pattern_, length);
  subject_->with_handle(address, length, [&](void* handle) {
    ibv_sge source{reinterpret_cast<uintptr_t>(address), static_cast<uint32_t>(length), 0};
    uint32_t rkey = 0;
    real_.keys(real_.context, handle, &source.lkey, &rkey);
    if (wire_->transmit(source) != std::string_view(address, length))
      outcome_.verdict = Outcome::Verdict::stale;
  });
}

// A registration that is made while the change is still under way is not kept, so the hit gets two tries.
bool Trial::judge_and_hit(char* address, size_t length) {
  transfer(address, length);
  for (int tries = 0; tries < 2; ++tries) {
    const uint64_t pins = pins_;
    transfer(address, length);
    if (pins_ == pins) return true;
  }
  return false;
}

Outcome Trial::run(void (*change)(Trial&), const MakeSubject& make_subject) {
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a trial");
  Report report{};
  if (child == 0) {
    std::signal(SIGALRM, SIG_DFL);
    alarm(kSecondsAllowed);
    try {
      Trial trial(make_subject);
      change(trial);
      report = {trial.outcome_.verdict, trial.outcome_.hit_before, trial.outcome_.hit_after, {}};
    } catch (const std::exception& error) {
      const bool unsupported = dynamic_cast<const Unsupported*>(&error) != nullptr;
      report.verdict = unsupported ? Outcome::Verdict::unsupported : Outcome::Verdict::failed;
      std::string_view(error.what()).copy(report.detail.data(), report.detail.size() - 1);
    }
    _exit(write(ends[1], &report, sizeof(report)) < 0 ? 1 : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  const bool reported = read(ends[0], &report, sizeof(report)) == sizeof(report);
  for (const int end : ends) close(end);
  if (reported) return {report.verdict, report.hit_before, report.hit_after, report.detail.data()};
  return {Outcome::Verdict::failed, false, false,
          WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited early"};
}

}  // namespace pindown::check
