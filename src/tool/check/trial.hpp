// Judges a cache by the bytes that its registrations carry.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "loopback/loopback.hpp"

namespace pindown::check {

// A cache on trial.
class Subject {
 public:
  virtual ~Subject() = default;
  // Calls `use` with the backend's handle for these bytes, while it holds them.
  virtual void with_handle(char* address, size_t length, const std::function<void(void*)>& use) = 0;
};
using MakeSubject = std::function<std::unique_ptr<Subject>(const pindown_backend&)>;

MakeSubject pindown_subject(pindown_monitor_kind monitor);
// The control: it keeps every registration and hears of no change.
MakeSubject deaf_subject();

// Thrown by a change that cannot be made on this system.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Outcome {
  enum class Verdict : uint8_t { fresh, stale, unsupported, failed };
  Verdict verdict = Verdict::fresh;
  bool hit_before = false;  // the memory was cached before the change
  bool hit_after = false;   // and again after it
  std::string detail;       // why it was unsupported, or failed
};

class Trial {
 public:
  // Runs the change in a process of its own, with a time limit.
  static Outcome run(void (*change)(Trial&), const MakeSubject& make_subject);

  // Gets the bytes cached, before a change.
  void prime(char* address, size_t length) { outcome_.hit_before = judge_and_hit(address, length); }
  // After it: writes a new pattern, and checks that a transfer carries it.
  void judge(char* address, size_t length) { outcome_.hit_after = judge_and_hit(address, length); }

 private:
  explicit Trial(const MakeSubject& make_subject);
  bool judge_and_hit(char* address, size_t length);
  void transfer(char* address, size_t length);

  std::unique_ptr<loopback::Channel> channel_ = loopback::open();
  const pindown_backend real_ = channel_->backend();
  uint64_t pins_ = 0;
  bool memory_refused_ = false;
  uint8_t pattern_ = 0;
  std::unique_ptr<Subject> subject_;
  Outcome outcome_;
};

}  // namespace pindown::check
