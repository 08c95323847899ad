// Seeded random work from several threads on one stretch of memory, through caches that share a budget. They
// often ask for one buffer at once, and the budget changes beneath them.
// MODEL_OPERATIONS lengthens the run.

#include <cstring>
#include <iostream>
#include <random>
#include <shared_mutex>
#include <thread>

#include "api/handles.hpp"
#include "support/soft_pin_limit.hpp"

namespace pindown::test {
namespace {

constexpr size_t kPages = 512;
constexpr size_t kChunk = 8;  // pages under one lock
constexpr size_t kThreads = 3;
constexpr size_t kCaches = 3;

// Judges whether a registration reaches the pages that are mapped now.
class Oracle {
 public:
  virtual ~Oracle() = default;
  virtual pindown_backend backend() = 0;
  virtual void before_change(std::span<char> /*pages*/) {}
  virtual bool fresh(const Registration& held, std::span<char> pages) = 0;
  // The system's limit then stays as it is, since the kernel would enforce it.
  [[nodiscard]] virtual bool pins() const { return false; }
  // The statistics then count those bytes, which an automatic budget leaves out.
  [[nodiscard]] virtual bool unpins_can_be_late() const { return false; }
};

class DataOracle final : public Oracle {
 public:
  pindown_backend backend() override { return channel_->backend(); }
  bool fresh(const Registration& held, std::span<char> pages) override {
    const uint64_t stamp = ++stamps_;
    for (size_t at = 0; at < pages.size(); at += kPage) std::memcpy(&pages[at], &stamp, sizeof(stamp));
    return channel_->transmit(held.sge()) == std::string_view(pages.data(), pages.size());
  }
  [[nodiscard]] bool pins() const override { return true; }
  [[nodiscard]] bool unpins_can_be_late() const override { return kernel_is_before("6.13"); }

 private:
  std::unique_ptr<loopback::Channel> channel_ = loopback::open();
  std::atomic<uint64_t> stamps_ = 0;
};

// Pins nothing, and remembers which generation of each page a pin would have had.
class GenerationOracle final : public Oracle {
 public:
  pindown_backend backend() override { return plain_backend(this, pin, unpin); }
  void before_change(std::span<char> pages) override {
    for (size_t at = 0; at < pages.size(); at += kPage) ++generations_[index(&pages[at])];
  }
  bool fresh(const Registration& held, std::span<char> pages) override {
    const Pin& pin = *static_cast<Pin*>(held.handle());
    for (size_t at = 0; at < pages.size(); at += kPage) {
      if (pin.generations.at((&pages[at] - pin.address) / kPage) != generations_[index(&pages[at])])
        return false;
    }
    return true;
  }

 private:
  struct Pin {
    char* address;
    std::vector<uint32_t> generations;
  };
  static size_t index(const char* address) { return reinterpret_cast<uintptr_t>(address) / kPage % kPages; }
  static int pin(void* self, void* addr, size_t length, uint64_t /*iova*/, unsigned /*access*/,
                 void** handle) {
    auto* made = new Pin{static_cast<char*>(addr), {}};
    for (size_t at = 0; at < length; at += kPage) {
      made->generations.push_back(
          static_cast<GenerationOracle*>(self)->generations_[index(made->address + at)]);
    }
    *handle = made;
    return 0;
  }
  static void unpin(void* /*self*/, void* handle) { delete static_cast<Pin*>(handle); }

  std::array<std::atomic<uint32_t>, kPages> generations_{};
};

class Simulation {
 public:
  Simulation(Oracle& oracle, pindown_monitor_kind monitor, size_t budget_pages)
      : oracle_(oracle), budget_pages_(budget_pages), raw_calls_(monitor != PINDOWN_MONITOR_HOOKS) {
    Options options{monitor, 0, PINDOWN_AUTO, PINDOWN_UNLIMITED};
    if (oracle.pins()) {
      options.flags = PINDOWN_SOFT_BUDGET;
      options.max_bytes = budget_pages / kCaches * kPage;
    } else {
      limit_.emplace(budget_pages * kPage);
    }
    for (size_t i = 0; i < kCaches; ++i) {
      pindown_backend backend = oracle.backend();
      if (i > 0) backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
      caches_.emplace_back(backend, options);
    }
  }
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation() { munmap(base_, kPages * kPage); }

  void run(size_t operations) {
    std::vector<std::jthread> threads;
    for (size_t seed = 1; seed <= kThreads; ++seed) {
      threads.emplace_back([=, this] {
        std::mt19937_64 random(seed);
        for (size_t done = 0; done <= operations / kThreads && !failed_; ++done) step(random);
      });
    }
    threads.clear();
    ASSERT_FALSE(failed_);
    for (Registration& held : parked_) held.reset();
    uint64_t bytes = 0;
    for (Cache& cache : caches_) {
      EXPECT_TRUE(detail::unwrap(cache.get())->consistent());
      bytes += detail::unwrap(cache.get())->stats().bytes;
      cache.flush();
      const Stats stats = cache.stats();
      EXPECT_EQ(stats.pins, stats.unpins);
      EXPECT_GT(std::min({stats.hits, stats.invalidations, stats.evictions, stats.merges}), 0U);
      std::cout << stats.hits << " hits, " << stats.misses << " misses, " << stats.invalidations
                << " invalidations, " << stats.evictions << " evictions, " << stats.merges << " merges\n";
    }
    if (!oracle_.unpins_can_be_late()) {
      EXPECT_LE(bytes, (budget_pages_ + budget_pages_ / 8) * kPage);
    }
  }

 private:
  void expect(bool fact, const char* otherwise) {
    if (!fact && !failed_.exchange(true)) ADD_FAILURE() << otherwise;
  }

  // As a correct program does, a thread has the pages that it works on to itself. Regions reach further.
  void step(std::mt19937_64& random) {
    if (random() % 8 == 0) return share_a_buffer(random);
    const size_t count = 1 + random() % 12;
    const size_t first = random() % (kPages - count + 1);
    const std::span pages(base_ + first * kPage, count * kPage);
    std::array<std::unique_lock<std::shared_mutex>, 3> locks;
    for (size_t chunk = first / kChunk; chunk <= (first + count - 1) / kChunk; ++chunk) {
      locks.at(chunk - first / kChunk) = std::unique_lock(chunks_.at(chunk));
    }
    Cache& cache = caches_.at(random() % kCaches);
    const size_t choice = random() % 100'000;
    if (choice >= 4'000) {
      use(cache, pages, random() % 4 == 0 ? Access::remote_read : kWrite,
          random() % 8 == 0 ? &parked_.at(first / kChunk) : nullptr);
    } else if (choice >= 1'000) {
      change(pages, choice % 6);
    } else if (choice >= 700) {
      cache.flush(pages);
    } else if (choice >= 400) {
      pindown_evict(cache.get());
    } else if (choice >= 300) {
      if (limit_) limit_->set((budget_pages_ - random() % (budget_pages_ / 2)) * kPage);
      cache.progress();
    } else if (choice >= 4) {
      expect(detail::unwrap(cache.get())->consistent(), "an invariant is broken");
    } else {
      in_child([&] {
        munmap(pages.data(), pages.size());
        expect(cache.stats().regions == 0, "a child inherited a region");
      });
    }
  }

  void share_a_buffer(std::mt19937_64& random) {
    const std::span pages(base_, kChunk * kPage);
    if (random() % 4 == 0) {
      const std::unique_lock alone(chunks_[0]);
      return change(pages, random() % 6);
    }
    const std::shared_lock together(chunks_[0]);
    const Registration held = caches_[1].acquire(pages, kWrite);
    const std::lock_guard judging(judging_);
    expect(oracle_.fresh(held, pages), "a stale registration was shared");
  }

  // A parked hold is released by whichever thread next parks one there.
  void use(Cache& cache, std::span<char> pages, Access access, Registration* parking) {
    std::error_code error;
    Registration held = cache.acquire(pages, access, error);
    expect(!error, pindown_last_error());
    expect(error || oracle_.fresh(held, pages), "a stale registration");
    if (parking != nullptr) *parking = std::move(held);
  }

  void change(std::span<char> pages, size_t how) {
    oracle_.before_change(pages);
    void* at = pages.data();
    const size_t size = pages.size();
    const auto map = [size](void* where, int flags) {
      return mmap(where, size, kReadWrite, kAnonymous | flags, -1, 0);
    };
    bool worked = false;
    if (how == 0) {
      worked = munmap(at, size) == 0 && map(at, MAP_FIXED_NOREPLACE) == at;
    } else if (how == 1) {
      worked = map(at, MAP_FIXED) == at;
    } else if (how == 2) {
      worked = mremap(map(nullptr, 0), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at;
    } else if (how == 3 && raw_calls_) {
      worked = inline_syscall(SYS_madvise, at, size, MADV_DONTNEED) == 0;
    } else {
      worked = madvise(at, size, MADV_DONTNEED) == 0;
    }
    expect(worked, "the program's own call failed");
  }

  Oracle& oracle_;
  const size_t budget_pages_;
  const bool raw_calls_;
  std::optional<SoftPinLimit> limit_;
  std::mutex judging_;
  // Far below other mappings, so that none moves into a hole.
  char* base_ = static_cast<char*>(
      mmap(reinterpret_cast<void*>(0x4000'0000), kPages* kPage, kReadWrite, kAnonymous, -1, 0));
  std::vector<Cache> caches_;
  std::array<std::shared_mutex, kPages / kChunk> chunks_;
  std::array<Registration, kPages / kChunk> parked_;
  std::atomic<bool> failed_ = false;
};

class Model : public testing::TestWithParam<pindown_monitor_kind> {
 protected:
  void SetUp() override {
    if (const char* reason = why_not(GetParam())) GTEST_SKIP() << reason;
  }
  static void simulate(Oracle& oracle, size_t operations, size_t budget_pages = 3 * kPages) {
    if (const char* wanted = std::getenv("MODEL_OPERATIONS")) {
      operations = std::stoull(wanted);
      alarm(0);
    }
    Simulation(oracle, GetParam(), budget_pages).run(operations);
  }
};

TEST_P(Model, ByDataThroughRealPins) {
  DataOracle oracle;
  simulate(oracle, 20'000);
}

TEST_P(Model, ByPageGenerations) {
  GenerationOracle oracle;
  simulate(oracle, 100'000);
}

// The parked holds alone are about as large as this budget.
TEST_P(Model, WithHeldRegionsOverTheBudget) {
  GenerationOracle oracle;
  simulate(oracle, 50'000, kPages);
}

INSTANTIATE_TEST_SUITE_P(Monitors, Model,
                         testing::Values(PINDOWN_MONITOR_MODULE, PINDOWN_MONITOR_HYBRID, PINDOWN_MONITOR_UFFD,
                                         PINDOWN_MONITOR_HOOKS),
                         [](const auto& test) { return pindown_monitor_name(test.param); });

}  // namespace
}  // namespace pindown::test
