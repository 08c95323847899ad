// The same random calls, once with a cache and once without, must give the same results and the same number
// of mappings. DIFFERENTIAL_STEPS lengthens the run, and DIFFERENTIAL_SEED names its first seed.
#include <latch>

#include "support/random_calls.hpp"

namespace pindown::test {
namespace {

using Step = RandomCalls::Step;
using Sequence = std::vector<uint32_t>;  // a seed for each call

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

struct Scene {
  const char* name;
  size_t threads;
  bool mapping_queries;
  bool backstop;
};

class Differential : public testing::TestWithParam<Scene> {
 protected:
  // Each thread takes an equal part of the sequence.
  std::vector<Step> run(const Sequence& sequence, size_t threads, bool cached) {
    const Pages shared(sequence.size() * sizeof(Step) / kPage + 1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
    const std::span steps(reinterpret_cast<Step*>(shared.at()), sequence.size());
    in_child([&] {
      if (!GetParam().mapping_queries) forbid_mapping_queries();
      RealPins channel;
      std::optional<Cache> cache;
      if (cached)
        cache.emplace(channel.backend(),
                      Options{GetParam().backstop ? PINDOWN_MONITOR_STRICT : PINDOWN_MONITOR_HYBRID, 0, 0,
                              8 * threads});
      std::latch started(1);  // starting a thread may move the break
      const auto make_calls = [&](size_t thread) {
        started.wait();
        RandomCalls calls(zones_ + thread * 2 * RandomCalls::kZonePages * kPage, thread == 0, channel,
                          cache ? &*cache : nullptr);
        const size_t part = sequence.size() / threads;
        for (size_t i = thread * part; i < (thread + 1) * part; ++i) steps[i] = calls.make(sequence[i]);
      };
      std::vector<std::jthread> running;
      for (size_t thread = 0; thread < threads; ++thread) running.emplace_back(make_calls, thread);
      started.count_down();
      running.clear();
      _exit(0);  // malloc no longer knows where the break is
    });
    return {steps.begin(), steps.end()};
  }

  enum class Verdict : uint8_t { same, one_mapping_fewer, one_mapping_more, wrong };
  struct Comparison {
    Verdict verdict;
    std::string story;
  };
  // One thread's calls. Once the mappings differ so may the results, and only freshness is judged.
  static Comparison compare(std::span<const Step> cached, std::span<const Step> plain) {
    auto ours = std::ranges::mismatch(cached, plain, [](const Step& a, const Step& b) {
                  return a.result == b.result && a.mappings == b.mappings;
                }).in1;
    if (std::ranges::any_of(cached, &Step::stale)) ours = std::ranges::find_if(cached, &Step::stale);
    if (ours == cached.end()) return {Verdict::same, ""};
    const Step& other = plain[ours - cached.begin()];
    // The backstop moves a range of several mappings in pieces, whether or not it has caused the split.
    if (GetParam().backstop && !ours->stale && other.result == -EFAULT &&
        std::string_view(other.call.data()).starts_with("mremap"))
      return {Verdict::same, ""};
    std::ostringstream story;
    for (const Step& step : std::span(cached.begin(), ours + 1))
      story << step.call.data() << " gave " << step.result << ", and " << step.mappings << " mappings\n";
    story << "With no cache the last gave " << other.result << ", and " << other.mappings << " mappings.";
    if (ours->stale) story << " With one it sent stale bytes.";
    if (ours->result != other.result || ours->stale) return {Verdict::wrong, story.str()};
    if (ours->mappings + 1 == other.mappings) return {Verdict::one_mapping_fewer, story.str()};
    return {ours->mappings == other.mappings + 1 ? Verdict::one_mapping_more : Verdict::wrong, story.str()};
  }

  // Leaves out every call that the verdict does not need. Empty if one thread alone does not reach it.
  std::string shortest_story(Sequence needed, Verdict verdict) {
    const auto alone = [&](const Sequence& calls) {
      return compare(run(calls, 1, true), run(calls, 1, false));
    };
    if (alone(needed).verdict != verdict) return "";
    for (ptrdiff_t cut = std::ssize(needed) / 2; cut > 0; cut /= 2) {
      for (ptrdiff_t at = std::ssize(needed) - cut; at >= 0; at -= cut) {
        Sequence shorter = needed;
        shorter.erase(shorter.begin() + at, shorter.begin() + at + cut);
        if (alone(shorter).verdict == verdict) needed = shorter;
      }
    }
    return alone(needed).story;
  }

 private:
  char* const zones_ = Pages(1).at() - (size_t{64} << 30);  // far below all that the process will map
};

// With the hooks alone nothing at all may differ. With the backstop, a mapping may stay apart from a
// neighbour that it would have joined, and on Linux 6.1 the opposite.
TEST_P(Differential, CacheChangesNoResult) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs the addresses";
  constexpr size_t kCalls = 1000;  // for each thread and seed
  const size_t threads = GetParam().threads;
  const uint64_t wanted = setting("DIFFERENTIAL_STEPS", 16'000);
  Sequence all(threads * kCalls);
  uint64_t apart = 0;
  uint64_t joined = 0;
  for (uint64_t made = 0, seed = setting("DIFFERENTIAL_SEED", 1); made < wanted; made += all.size(), ++seed) {
    alarm(300);  // the time limit is for each seed
    std::ranges::generate(all, std::mt19937(seed));
    const std::vector<Step> cached = run(all, threads, true);
    const std::vector<Step> plain = run(all, threads, false);
    for (size_t first = 0; first < all.size(); first += kCalls) {
      const Comparison found = compare({&cached[first], kCalls}, {&plain[first], kCalls});
      if (found.verdict == Verdict::one_mapping_more) ++apart;
      if (found.verdict == Verdict::one_mapping_fewer) ++joined;
      const uint64_t rare = GetParam().backstop ? 2 + wanted / kCalls / 200 : 0;
      const uint64_t common = GetParam().backstop && kernel_is_before("6.2") ? wanted / kCalls / 2 : 0;
      const bool too_many = apart > rare || joined > rare + common;
      ASSERT_TRUE(found.verdict != Verdict::wrong && !too_many)
          << "with seed " << seed << ":\n"
          << found.story << "\n\nIn short:\n"
          << shortest_story({&all[first], &all[first] + kCalls}, found.verdict);
    }
  }
  std::cout << "Of " << all.size() / kCalls * ((wanted - 1) / all.size() + 1) << " sequences, " << apart
            << " came to have one mapping more, and " << joined << " one fewer.\n";
}

INSTANTIATE_TEST_SUITE_P(Scenes, Differential,
                         testing::Values(Scene{"one_thread", 1, true, false},
                                         Scene{"four_threads", 4, true, false},
                                         Scene{"backstop_one_thread", 1, true, true},
                                         Scene{"backstop_four_threads", 4, true, true},
                                         Scene{"backstop_without_mapping_queries", 2, false, true}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace pindown::test
