// A backend that pins nothing. It counts calls, and lets a test step in.
#pragma once

#include <map>
#include <mutex>

#include "support/support.hpp"

namespace pindown::test {

class MockBackend {
 public:
  struct Pin {
    char* address;
    size_t length;
    uint64_t iova;
    unsigned access;
  };

  MockBackend() = default;
  MockBackend(const MockBackend&) = delete;
  MockBackend& operator=(const MockBackend&) = delete;
  ~MockBackend() { EXPECT_EQ(live(), 0U) << "pins leaked"; }

  pindown_backend backend() {
    pindown_backend backend{};
    backend.struct_size = sizeof(backend);
    backend.context = this;
    backend.flags = PINDOWN_BACKEND_LONG_TERM_PINS;
    backend.pin = [](void* self, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
      return static_cast<MockBackend*>(self)->pin({static_cast<char*>(addr), length, iova, access}, *handle);
    };
    backend.unpin = [](void* self, void* handle) { static_cast<MockBackend*>(self)->unpin(handle); };
    return backend;
  }

  size_t pins() const { return locked(pins_); }
  size_t bytes_ever() const { return locked(bytes_ever_); }
  size_t bytes() const { return locked(bytes_); }
  size_t peak_bytes() const { return locked(peak_bytes_); }
  size_t live() const {
    const std::lock_guard lock(mutex_);
    return live_.size();
  }
  // Throws if it has been unpinned.
  Pin behind(void* handle) const {
    const std::lock_guard lock(mutex_);
    return live_.at(handle);
  }

  std::function<int(const Pin&)> on_pin;  // a status other than 0 fails the call
  std::function<void()> on_unpin;

 private:
  size_t locked(const size_t& count) const {
    const std::lock_guard lock(mutex_);
    return count;
  }

  int pin(const Pin& pin, void*& handle) {
    if (const int status = on_pin ? on_pin(pin) : 0) return status;
    const std::lock_guard lock(mutex_);
    handle = reinterpret_cast<void*>(++pins_);
    live_[handle] = pin;
    bytes_ever_ += pin.length;
    peak_bytes_ = std::max(peak_bytes_, bytes_ += pin.length);
    return 0;
  }

  void unpin(void* handle) {
    if (on_unpin) on_unpin();
    const std::lock_guard lock(mutex_);
    const auto pin = live_.extract(handle);
    ASSERT_TRUE(pin) << "unpinned twice";
    bytes_ -= pin.mapped().length;
  }

  mutable std::mutex mutex_;
  std::map<void*, Pin> live_;
  size_t pins_ = 0;
  size_t bytes_ever_ = 0;
  size_t bytes_ = 0;
  size_t peak_bytes_ = 0;
};

class WithMock : public testing::Test {
 protected:
  MockBackend mock;
  Cache cache{mock.backend(), {.max_bytes = PINDOWN_UNLIMITED}};  // whatever the user may really pin
};

class WithRealPins : public testing::Test {
 protected:
  testing::AssertionResult fresh(std::span<char> bytes) { return sends_fresh(cache, channel, bytes); }

  RealPins channel;
  Cache cache{channel.backend()};
};

}  // namespace pindown::test
