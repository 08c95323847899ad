// `pindown bench`.
#include <chrono>
#include <cstring>
#include <iostream>

#include "loopback/loopback.hpp"
#include "tool/commands.hpp"
#include "tool/output.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

struct Cost {
  size_t bytes;
  double registration;  // and deregistration, in nanoseconds like the others
  double copy;
  double hit;

  // From how many sends of one buffer it is cheaper to register it once than to copy it each time.
  [[nodiscard]] std::optional<uint64_t> break_even_uses() const {
    if (copy <= hit) return std::nullopt;
    return std::max<uint64_t>(std::ceil((registration - hit) / (copy - hit)), 1);
  }
};

// The median of five batches.
double nanoseconds_each(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  const auto batch = [&](size_t times) {
    const auto start = Clock::now();
    for (size_t i = 0; i < times; ++i) work();
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
  };
  constexpr double kBatchNanoseconds = 5e6;
  size_t times = 1;
  while (batch(times) < kBatchNanoseconds) times *= 2;
  std::array<double, 5> samples{};
  for (double& sample : samples) sample = batch(times) / static_cast<double>(times);
  std::ranges::sort(samples);
  return samples[2];
}

std::vector<Cost> measure(const pindown_backend& backend) {
  const size_t page = getpagesize();
  const size_t largest =
      std::max<size_t>(std::min<uint64_t>(size_t{64} << 20, resolved_settings().max_bytes / 2), page);
  const std::unique_ptr<char, void (*)(void*)> memory(static_cast<char*>(valloc(2 * largest)), std::free);
  if (!memory) throw std::bad_alloc();
  std::memset(memory.get(), 1, 2 * largest);
  Cache cache(backend);
  std::vector<Cost> costs;
  for (size_t bytes = page; bytes <= largest; bytes *= 4) {
    std::cerr << "Measuring " << bytes_text(static_cast<double>(bytes)) << '\n';
    const Bytes buffer(memory.get(), bytes);
    costs.push_back({bytes, nanoseconds_each([&] {
                       cache.acquire(buffer, Access::local_write, {.exact = true}).reset();
                     }),
                     nanoseconds_each([&] { std::memcpy(memory.get() + largest, memory.get(), bytes); }),
                     nanoseconds_each([&] { cache.acquire(buffer, Access::local_write).reset(); })});
    cache.flush();
  }
  return costs;
}

// Least squares of the relative errors, so that the large sizes do not drown the fixed cost.
std::pair<double, double> fixed_and_page_cost(const std::vector<Cost>& costs) {
  double w = 0, wx = 0, wy = 0, wxx = 0, wxy = 0;
  for (const Cost& cost : costs) {
    const double pages = static_cast<double>(cost.bytes) / getpagesize();
    const double weight = 1 / (cost.registration * cost.registration);
    w += weight;
    wx += weight * pages;
    wy += weight * cost.registration;
    wxx += weight * pages * pages;
    wxy += weight * pages * cost.registration;
  }
  const double slope = costs.size() > 1 ? (w * wxy - wx * wy) / (w * wxx - wx * wx) : 0;
  return {(wy - slope * wx) / w, slope};
}

}  // namespace

int bench(const Arguments& arguments) {
  const auto channel = loopback::open();
  const std::vector<Cost> costs = measure(channel->backend());
  const auto [fixed_cost, page_cost] = fixed_and_page_cost(costs);
  std::optional<size_t> wins_at_once;  // from this size on
  Json report = new_report("bench");
  report.update({{"pins", channel->name()}, {"fixed_ns", fixed_cost}, {"page_ns", page_cost}});
  Table rows{{"size", "register (us)", "copy (us)", "hit (ns)", "caching is faster"}};
  for (const Cost& cost : costs) {
    const std::optional<uint64_t> uses = cost.break_even_uses();
    wins_at_once = uses == 1 ? std::optional(wins_at_once.value_or(cost.bytes)) : std::nullopt;
    report["sizes"].push_back({{"bytes", cost.bytes},
                               {"register_ns", cost.registration},
                               {"copy_ns", cost.copy},
                               {"hit_ns", cost.hit},
                               {"break_even_uses", uses ? Json(*uses) : Json()}});
    rows.push_back({bytes_text(static_cast<double>(cost.bytes)), fixed(cost.registration / 1e3, 2),
                    fixed(cost.copy / 1e3, 2), fixed(cost.hit),
                    !uses       ? "never"
                    : uses == 1 ? "always"
                                : "from " + std::to_string(*uses) + " sends"});
  }
  report["break_even_bytes"] = wins_at_once ? Json(*wins_at_once) : Json();
  if (arguments.json) return print_json(report), kFine;
  print_table(rows);
  std::cout << "\nregister: to register a buffer of that size, and to deregister it.\n"
               "copy: to copy it into memory that is registered already.\n"
               "hit: to find its registration in the cache.\n"
               "The last column compares registering a buffer once with copying it at each send.\n"
               "\nThrough "
            << channel->name() << ", registering and deregistering takes " << fixed(fixed_cost) << " ns, and "
            << fixed(page_cost, 1) << " ns more a page.\n"
            << (wins_at_once
                    ? "From " + bytes_text(static_cast<double>(*wins_at_once)) +
                          ", it beats a copy into a registered buffer even for one use.\n"
                    : "For one use, a copy into a registered buffer is cheaper at every size here.\n");
  return kFine;
}

}  // namespace pindown::tool
