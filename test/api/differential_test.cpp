// The same random calls, once with a cache and once without, must give the same results and the same
// mappings. DIFFERENTIAL_STEPS lengthens the run, and DIFFERENTIAL_SEED names its first seed.
#include <sys/shm.h>

#include <latch>
#include <random>

#include "support/support.hpp"

namespace pindown::test {
namespace {

constexpr size_t kZonePages = 64;
constexpr size_t kStepsForASeed = 500;

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

struct Step {
  std::array<char, 24> call;
  size_t first;
  size_t count;
  long result;  // or a negative errno
  size_t mappings;
};

// One thread's calls. They stay in a zone of addresses that is its own.
class Walk {
 public:
  // Without a cache, each use pins for itself. Only one walk at a time may have the heap.
  Walk(uint64_t seed, char* zone, bool with_heap, loopback::Channel& channel, Cache* cache)
      : random_(seed), zone_(zone), channel_(channel), cache_(cache) {
    if (!with_heap) return;
    sbrk(static_cast<intptr_t>(-reinterpret_cast<uintptr_t>(sbrk(0)) % kPage));
    heap_ = static_cast<char*>(sbrk(0));
  }

  Step step() {
    count_ = 1 + pick(pick(4) == 0 ? 24 : 4);
    first_ = pick(kZonePages - count_ + 1);
    Step step{{}, first_, count_, 0, 0};
    const Call& call = kCalls[pick(kCalls.size())];
    std::string_view(call.name).copy(step.call.data(), step.call.size() - 1);
    step.result = (this->*call.make)();
    step.mappings = count_mappings({zone_, kZonePages * kPage});
    if (heap_pages_ != 0) step.mappings += count_mappings({heap_, heap_pages_ * kPage});
    return step;
  }

 private:
  size_t pick(size_t choices) { return random_() % choices; }
  [[nodiscard]] char* at() const { return zone_ + first_ * kPage; }
  [[nodiscard]] size_t length() const { return count_ * kPage; }
  int protection() { return std::array{kReadWrite, kReadWrite, kReadWrite, PROT_READ, PROT_NONE}[pick(5)]; }
  static long result(int status) { return status == 0 ? 0 : -errno; }
  long result(void* address) const {
    return address != MAP_FAILED ? static_cast<char*>(address) - zone_ : -errno;
  }

  long map() {
    const int flags =
        std::array{MAP_FIXED, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_FIXED | MAP_POPULATE}[pick(4)];
    return result(mmap(at(), length(), protection(), kAnonymous | flags, -1, 0));
  }
  long unmap() { return result(munmap(at(), length())); }
  long protect() { return result(mprotect(at(), length(), protection())); }
  long advise() {
    const int advice =
        std::array{MADV_DONTNEED, MADV_DONTNEED, MADV_FREE, MADV_DONTDUMP, MADV_DODUMP}[pick(5)];
    return result(madvise(at(), length(), advice));
  }
  long discard_raw() { return raw_syscall(SYS_madvise, at(), length(), MADV_DONTNEED); }
  long resize() { return result(mremap(at(), length(), (1 + pick(kZonePages - first_)) * kPage, 0)); }
  long move() {
    const size_t count = pick(2) == 0 ? count_ : 1 + pick(8);
    char* to = zone_ + pick(kZonePages - count + 1) * kPage;
    return result(mremap(at(), length(), count * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, to));
  }
  long attach() {
    const int id = shmget(IPC_PRIVATE, length(), 0600);
    const long attached = result(shmat(id, at(), pick(2) == 0 ? SHM_REMAP : 0));
    shmctl(id, IPC_RMID, nullptr);
    if (attached >= 0 && pick(2) == 0) shmdt(at());
    return attached;
  }
  long move_break() {
    if (heap_ == nullptr) return 0;
    heap_pages_ = first_;
    return result(brk(heap_ + heap_pages_ * kPage));
  }

  long write(std::span<char> bytes) {
    // It fails where a write would fault, having touched the pages before that.
    if (const long refused = result(madvise(bytes.data(), bytes.size(), detail::kPopulateWrite)))
      return refused;
    std::ranges::fill(bytes, static_cast<char>(1 + pick(255)));
    return 0;
  }
  long touch() { return write({at(), length()}); }
  // 1 if the bytes that arrived were stale.
  long send(std::span<char> bytes) {
    if (const long refused = write(bytes)) return refused;
    if (cache_ == nullptr) return 0;
    const std::string arrived = channel_.transmit(cache_->acquire(bytes, kWrite).sge());
    return arrived == std::string_view(bytes.data(), bytes.size()) ? 0 : 1;
  }
  long send_from_zone() { return send({at(), length()}); }
  long send_from_heap() {
    return first_ + count_ <= heap_pages_ ? send({heap_ + first_ * kPage, length()}) : 0;
  }
  long flush() {
    if (cache_ != nullptr) cache_->flush({at(), length()});
    return 0;
  }

  struct Call {
    const char* name;
    long (Walk::*make)();
  };
  static constexpr std::array<Call, 19> kCalls{{{"mmap", &Walk::map},
                                                {"mmap", &Walk::map},
                                                {"mmap", &Walk::map},
                                                {"munmap", &Walk::unmap},
                                                {"mprotect", &Walk::protect},
                                                {"mprotect", &Walk::protect},
                                                {"madvise", &Walk::advise},
                                                {"raw madvise", &Walk::discard_raw},
                                                {"mremap in place", &Walk::resize},
                                                {"mremap elsewhere", &Walk::move},
                                                {"shmat", &Walk::attach},
                                                {"brk", &Walk::move_break},
                                                {"touch", &Walk::touch},
                                                {"send", &Walk::send_from_zone},
                                                {"send", &Walk::send_from_zone},
                                                {"send", &Walk::send_from_zone},
                                                {"send", &Walk::send_from_zone},
                                                {"send from the heap", &Walk::send_from_heap},
                                                {"flush", &Walk::flush}}};

  std::mt19937_64 random_;
  char* const zone_;
  loopback::Channel& channel_;
  Cache* const cache_;
  char* heap_ = nullptr;
  size_t heap_pages_ = 0;
  size_t first_ = 0;
  size_t count_ = 0;
};

struct Scene {
  const char* name;
  size_t threads;
  bool mapping_queries;
};

class Differential : public testing::TestWithParam<Scene> {
 protected:
  // Returns each thread's steps, one thread after another.
  std::vector<Step> run(uint64_t seed, bool cached) {
    const size_t threads = GetParam().threads;
    const Pages shared(threads * kStepsForASeed * sizeof(Step) / kPage + 1, kReadWrite,
                       MAP_SHARED | MAP_ANONYMOUS);
    const std::span steps(reinterpret_cast<Step*>(shared.at()), threads * kStepsForASeed);
    in_child([&] {
      if (!GetParam().mapping_queries) forbid_mapping_queries();
      loopback::UringChannel channel;
      std::optional<Cache> cache;
      if (cached) cache.emplace(channel.backend(), Options{.max_regions = 8 * threads});
      std::latch started(1);  // starting a thread may move the break
      std::vector<std::jthread> walkers;
      for (size_t thread = 0; thread < threads; ++thread) {
        walkers.emplace_back([&, thread] {
          started.wait();
          Walk walk(seed * threads + thread, zones_ + thread * 2 * kZonePages * kPage, thread == 0, channel,
                    cache ? &*cache : nullptr);
          for (Step& step : steps.subspan(thread * kStepsForASeed, kStepsForASeed)) step = walk.step();
        });
      }
      started.count_down();
      walkers.clear();
      EXPECT_TRUE(!cached || cache->stats().pins > 0);
      _exit(HasFailure() ? 1 : 0);  // malloc no longer knows where the break is
    });
    return {steps.begin(), steps.end()};
  }

 private:
  char* const zones_ = Pages(1).at() - (size_t{64} << 30);  // far below all that the process will map
};

TEST_P(Differential, CacheChangesNoResultAndNoMapping) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer maps by raw system calls";
  const uint64_t first_seed = setting("DIFFERENTIAL_SEED", 1);
  const uint64_t seeds = setting("DIFFERENTIAL_STEPS", 10'000) / (kStepsForASeed * GetParam().threads);
  for (uint64_t seed = first_seed; seed < first_seed + std::max<uint64_t>(seeds, 1); ++seed) {
    const std::vector<Step> plain = run(seed, false);
    const std::vector<Step> cached = run(seed, true);
    for (size_t i = 0; i < plain.size(); ++i) {
      if (plain[i].result == cached[i].result && plain[i].mappings == cached[i].mappings) continue;
      for (size_t shown = i - std::min<size_t>(i, setting("DIFFERENTIAL_SHOW", 20)); shown <= i; ++shown) {
        const Step& step = cached[shown];
        std::cout << step.call.data() << " of pages " << step.first << " to " << step.first + step.count
                  << ": " << step.result << ", and " << step.mappings << " mappings\n";
      }
      ADD_FAILURE() << "with seed " << seed << " and no cache, step " << i << " gave " << plain[i].result
                    << ", and " << plain[i].mappings << " mappings";
      break;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Scenes, Differential,
                         testing::Values(Scene{"one_thread", 1, true}, Scene{"four_threads", 4, true},
                                         Scene{"without_mapping_queries", 2, false}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace pindown::test
