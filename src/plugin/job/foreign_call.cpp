#include "plugin/job/foreign_call.hpp"

#include "plugin/job/job.hpp"
#include "plugin/job/profile.hpp"

namespace pindown::job {

uint64_t ForeignCall::nanoseconds() const noexcept {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count();
}

// A cache of ours that pins through that one has timed the whole of it.
void ForeignCall::has_registered(detail::Range pages) const noexcept {
  if (!PinningForACache::now()) note_registration(pages.begin, pages.size(), nanoseconds());
  count_pin(pages.size(), 1);
}

// If its memory had changed, the profile has heard so already.
void ForeignCall::has_deregistered(detail::Range pages) const noexcept {
  note_deregistration(pages.begin, PINDOWN_END_EVICTED, nanoseconds());
  count_pin(pages.size(), -1);
}

}  // namespace pindown::job
