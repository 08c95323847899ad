// The advice of `pindown stat`.
#include "tool/findings.hpp"

namespace pindown::tool {
namespace {

using detail::text_of;
using Advice = std::vector<std::string>;

void advise_on_protection(const ProcessStats& one, Advice& advice) {
  if (one.protection == Protection::none)
    advice.emplace_back(
        "A stack kept its own cache, which can send wrong bytes. Mend the cause that is given for it.");
  if (one.protection == Protection::opted_out)
    advice.emplace_back(
        "PINDOWN_DISABLE was set, so the stack's own cache could send wrong bytes. Unset it.");
  if (one.protection == Protection::partial)
    advice.emplace_back(
        "The monitor could miss some changes. Load the kernel module, or see `pindown info`.");
  if (one.monitor_name == "strict")
    advice.emplace_back("Each hit made a system call, under the monitor `strict`. Load the kernel module.");
}

// A cause matters if it is behind many of the requests, or behind much of a large cost.
void advise_on_cost(const ProcessStats& one, Advice& advice) {
  constexpr uint64_t kFew = 10;
  const bool is_slow = one.seconds_registering.fraction() >= 0.05 && one.seconds_registering.part >= 0.1;
  const bool may_cost = !one.seconds_registering.is_known() || one.seconds_registering.fraction() >= 0.01;
  const bool repeats =
      one.bytes_registered >= uint64_t{1} << 30 && one.bytes_registered / 4 >= one.peak_bytes;
  const auto matters = [&](uint64_t count, double share_of_requests) {
    const bool is_frequent = may_cost && static_cast<double>(count) > one.calls() * share_of_requests;
    return count >= kFew && (is_frequent || ((is_slow || repeats) && count >= one.misses / 10));
  };
  const size_t before = advice.size();
  if (matters(one.evictions, 0.05)) {
    advice.push_back(text_of(
        "The budget of ", bytes_text(static_cast<double>(one.max_bytes)),
        " or the pin limit forces evictions. Raise PINDOWN_MAX_BYTES, PINDOWN_MAX_REGIONS or ulimit -l."));
  }
  for (const auto& [reason, count] : one.uncached_by_reason) {
    if (matters(count, 0.05)) advice.push_back(text_of("Memory could not be kept: ", reason, '.'));
  }
  if (matters(one.invalidations, 0.2)) {
    advice.push_back("Buffers return to the kernel between transfers, and are registered again. " +
                     (one.why_not_recycling.empty()
                          ? "Reuse them."
                          : text_of("Reuse them, or let pindown recycle them. It could not, because ",
                                    one.why_not_recycling, ".")));
  }
  if (advice.size() == before && (is_slow || repeats))
    advice.emplace_back(
        "Much memory was registered. Send from fewer buffers, or raise the limits of the stack's own cache.");
  if ((is_slow || repeats) && one.call_sites.empty())
    advice.emplace_back("To see which calls register it, start the job with `pindown run --profile`.");
  if (one.failures > 0)
    advice.emplace_back("Registrations failed. Check ulimit -l, and that the buffers are writable.");
}

}  // namespace

Json advice_for(Processes processes) {
  std::map<std::string, size_t> counts;
  for (const ProcessStats* one : processes) {
    Advice advice;
    advise_on_protection(*one, advice);
    advise_on_cost(*one, advice);
    for (const std::string& text : advice) ++counts[text];
  }
  const bool is_a_whole_job_on_one_node = std::ranges::all_of(processes, [&](const ProcessStats* one) {
    return one->ranks == processes.size() && one->host == processes.front()->host;
  });
  if (!is_a_whole_job_on_one_node && std::ranges::all_of(processes, &ProcessStats::is_idle)) {
    counts
        ["The cache was never called. If this job uses RDMA, pindown does not serve "
         "its stack."] = processes.size();
  }
  Json advice = Json::array();
  for (const auto& [text, count] : counts) advice.push_back({{"text", text}, {"processes", count}});
  return advice;
}

}  // namespace pindown::tool
