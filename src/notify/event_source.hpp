// Something that learns of changes to memory, and reports them to the dispatcher.
#pragma once

#include <boost/container/static_vector.hpp>

#include "notify/in_flight.hpp"
#include "notify/mapping.hpp"
#include "notify/refusal.hpp"

namespace pindown::detail {

class Mappings;

// The defaults suit a source that sees every mapping unasked, and reports each change before it is made.
class EventSource {
 public:
  // A source runs while it has users. The first call throws if it cannot start.
  virtual void add_user() {}
  virtual void remove_user() noexcept {}

  // Called before each watch, without the dispatcher's lock. Null if the source works.
  [[nodiscard]] virtual const Refusal* prepare() noexcept { return nullptr; }
  // Whether the source must be told which mappings to report on.
  [[nodiscard]] virtual bool needs_watches() const noexcept { return false; }

  // The rest runs under the dispatcher's lock, so it may not allocate or make a call that a hook sees.

  // `for_good` is for a file's mapping that is not known to be joinable.
  [[nodiscard]] virtual const Refusal* watch(Range /*mapping*/, bool /*for_good*/) noexcept {
    return nullptr;
  }
  // Whether this source is enough for a mapping that another cannot watch.
  [[nodiscard]] virtual bool suffices_for(const Mapping& /*mapping*/, bool /*promised*/) const noexcept {
    return false;
  }
  // Whether this source will report the changes that are made to the mapping through its file.
  [[nodiscard]] virtual bool follow_file(const Mapping& /*mapping*/, Mappings& /*mappings*/) noexcept {
    return false;
  }
  // The program has mapped this descriptor, shared.
  virtual void note_shared_map(Range /*range*/, int /*descriptor*/) noexcept {}
  // The mapping, and the neighbours whose watches may only end together with its own.
  [[nodiscard]] virtual Range watched_with(Range mapping) const noexcept { return mapping; }
  [[nodiscard]] virtual bool has_watch_in(Range /*range*/) const noexcept { return false; }
  // Ends whatever watches the source has in the range.
  virtual void unwatch(Range /*range*/) noexcept {}
  // The program is making or changing the mappings in the range. If the source's watches would keep those
  // from joining their neighbours, it puts that right.
  virtual void keep_joined(Range /*range*/, Mappings& /*mappings*/, const InFlight& /*in_flight*/) noexcept {}
  // The same, before the program maps the range.
  virtual void prepare_gap(Range /*gap*/, Mappings& /*mappings*/, const InFlight& /*in_flight*/) noexcept {}
  // Hears of every change that the dispatcher delivers, from any source.
  virtual void note(const Change& /*change*/) noexcept {}

  // Waits until each change for which the source has moved the counters is in the dispatcher's inbox.
  virtual void await_counted_changes() const noexcept {}
  // A new mapping has the range. If the source has yet to count the end of the old one, it waits for that.
  virtual void await_unmap_of(Range /*range*/) const noexcept {}

 protected:
  ~EventSource() = default;
};

using EventSources = boost::container::static_vector<EventSource*, 4>;

}  // namespace pindown::detail
