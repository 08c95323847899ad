#include "tool/check/trial.hpp"

#include <cstring>
#include <map>

#include "tool/check/child.hpp"

namespace pindown::check {
namespace {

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
  counting.flags = PINDOWN_BACKEND_LONG_TERM_PINS;
  counting.pin = [](void* self, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
    Trial& trial = *static_cast<Trial*>(self);
    ++trial.pins_;
    const int status = trial.real_.pin(trial.real_.context, addr, length, iova, access, handle);
    trial.memory_refused_ = status == -EOPNOTSUPP;
    return status;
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
  const auto transmit = [&](void* handle) {
    ibv_sge source{reinterpret_cast<uintptr_t>(address), static_cast<uint32_t>(length), 0};
    uint32_t rkey = 0;
    real_.keys(real_.context, handle, &source.lkey, &rkey);
    if (channel_->transmit(source) != std::string_view(address, length))
      outcome_.verdict = Outcome::Verdict::stale;
  };
  try {
    subject_->with_handle(address, length, transmit);
  } catch (const std::runtime_error&) {
    if (memory_refused_) throw Unsupported(channel_->name() + " cannot pin such memory on this kernel");
    throw;
  }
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

Outcome Trial::run(void (*change)(Trial&), const MakeSubject& make_subject) try {
  // Three bytes for the verdict and the hits, and then the detail.
  const std::string answer = ask_child([&] {
    Outcome outcome;
    try {
      Trial trial(make_subject);
      change(trial);
      outcome = trial.outcome_;
    } catch (const Unsupported& why) {
      outcome = {Outcome::Verdict::unsupported, false, false, why.what()};
    }
    return std::string{static_cast<char>(outcome.verdict), static_cast<char>(outcome.hit_before),
                       static_cast<char>(outcome.hit_after)} +
           outcome.detail;
  });
  return {static_cast<Outcome::Verdict>(answer[0]), answer[1] != 0, answer[2] != 0, answer.substr(3)};
} catch (const std::runtime_error& error) {
  return {Outcome::Verdict::failed, false, false, error.what()};
}

}  // namespace pindown::check
