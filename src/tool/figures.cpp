#include "tool/figures.hpp"

#include "plugin/job/report.hpp"

namespace pindown::tool {

uint64_t sum_of(const std::map<std::string, uint64_t>& counts) {
  uint64_t sum = 0;
  for (const auto& [name, count] : counts) sum = saturating_sum(sum, count);
  return sum;
}

void Figures::add(const Figures& other) {
  for (const job::Counter& counter : job::kCounters)
    this->*counter.field = saturating_sum(this->*counter.field, other.*counter.field);
  for (const auto counts : {&Figures::uncached_by_reason, &Figures::unseen_by_source}) {
    for (const auto& [name, count] : other.*counts)
      (this->*counts)[name] = saturating_sum((this->*counts)[name], count);
  }
  for (const auto share : {&Figures::bytes_hit, &Figures::seconds_registering})
    this->*share = {(this->*share).part + (other.*share).part, (this->*share).whole + (other.*share).whole};
  for (const auto count : {&Figures::recycled_bytes, &Figures::recycled_registered})
    this->*count = saturating_sum(this->*count, other.*count);
  if (other.stale_requests)
    stale_requests = saturating_sum(stale_requests.value_or(0), *other.stale_requests);
  recycled_seconds += other.recycled_seconds;
  sees_a_cache = sees_a_cache || other.sees_a_cache;
}

void Figures::add_to(Json& json) const {
  for (const job::Counter& counter : job::kCounters) json[counter.name] = this->*counter.field;
  json["uncached_by_reason"] = uncached_by_reason;
  json["unseen_changes"] = only_if(stale_requests.has_value(), sum_of(unseen_by_source));
  json["unseen_by_source"] = unseen_by_source;
  json["stale_requests"] = or_null(stale_requests);
  json["hit_rate_by_bytes"] = only_if(bytes_hit.is_known(), bytes_hit.fraction());
  json["register_seconds"] = only_if(seconds_registering.is_known(), seconds_registering.part);
  json["register_share"] = only_if(seconds_registering.is_known(), seconds_registering.fraction());
  json["recycled_bytes"] = recycled_bytes;
  json["recycled_registered"] = recycled_registered;
  json["recycled_seconds"] = recycled_seconds;
}

}  // namespace pindown::tool
