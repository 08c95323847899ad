// Something that learns of changes to memory, and reports them to the dispatcher.
#pragma once

#include <boost/container/static_vector.hpp>

#include "notify/refusal.hpp"

namespace pindown::detail {

// The defaults suit a source that sees every mapping unasked, and reports each change before it is made.
class EventSource {
 public:
  // Called before each watch, without the dispatcher's lock. Null if the source works.
  [[nodiscard]] virtual const Refusal* prepare() noexcept { return nullptr; }

  // Whether the source must be told which mappings to report on.
  [[nodiscard]] virtual bool needs_watches() const noexcept { return false; }
  // These two run under the dispatcher's lock, so they may not allocate or make a call that a hook sees.
  [[nodiscard]] virtual const Refusal* watch(Range /*mapping*/) noexcept { return nullptr; }
  virtual void unwatch(Range /*mapping*/) noexcept {}

  // Waits until each change for which the source has moved the counters is in the dispatcher's inbox.
  virtual void await_counted_changes() const noexcept {}

 protected:
  ~EventSource() = default;
};

using EventSources = boost::container::static_vector<EventSource*, 4>;

}  // namespace pindown::detail
