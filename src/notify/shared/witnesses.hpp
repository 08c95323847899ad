// Tells whether shared pages are still their file's, whoever may have truncated it or punched a hole in it.
//
// A witness is a second mapping of the pages, which is filled once and then allows no access. The kernel
// takes a page out of every mapping before it takes it out of its file, and nothing can fault a witness in
// again. So a page that is still present there has not changed.
#pragma once

#include <boost/intrusive/set.hpp>

#include "notify/dispatcher.hpp"
#include "notify/maps/page_map.hpp"
#include "notify/shared/second_mapping.hpp"

namespace pindown::detail {

class Backstop;

// Thread-safe. A page has one witness at most, which serves every subscriber. Whenever a witness ends, its
// pages count as changed, so a count of users that is too low costs only a miss.
class Witnesses final : private Dispatcher::UnmapListener {
 public:
  Witnesses(Dispatcher& dispatcher, Backstop& backstop);

  // For a part of one mapping, in which the subscriber has its interest already. Null on success.
  [[nodiscard]] const Refusal* add_user(Range part) noexcept;
  void remove_user(Range range) noexcept;

  [[nodiscard]] bool overlap(Range range) noexcept { return !next(range).range.empty(); }
  // Reports the pages in the range that have changed. It makes no system call where there is no witness.
  void check(Range range) noexcept;
  // Checks the next few megabytes of all that there are.
  void check_some() noexcept;

  // When there is no subscriber left, and in a forked child.
  void close_descriptor() noexcept { page_map_.close(); }

 private:
  struct Pair {
    Range range;  // the program's
    uintptr_t witness = 0;
  };
  struct Witness
      : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    Range range;
    SecondMapping mapping;
    size_t users = 0;
    Witness* next_free = nullptr;
  };
  struct End {
    using type = uintptr_t;
    type operator()(const Witness& witness) const { return witness.range.end; }
  };

  [[nodiscard]] bool may_have(Range range) const noexcept override {
    return range.begin < highest_ && range.end > lowest_;
  }
  // The first part of the range that has a witness.
  Pair next(Range range) noexcept;
  const Refusal* make(Range gap) noexcept;
  bool fill(const SecondMapping& mapping) noexcept;

  // These need the dispatcher's lock.
  Witness* first_in(Range range) noexcept;
  void on_change(Range unmapped) noexcept override;
  void end(Witness& witness, Origin origin = Origin::pindown) noexcept;

  Dispatcher& dispatcher_;
  Backstop& backstop_;
  std::mutex making_;
  PageMap page_map_;
  size_t most_ = 0;
  // No witness lies outside these. They move with the dispatcher's lock.
  std::atomic<uintptr_t> lowest_ = UINTPTR_MAX;
  std::atomic<uintptr_t> highest_ = 0;
  std::atomic<uintptr_t> next_to_check_ = 0;

  // The dispatcher's lock guards the rest.
  Arena arena_;
  Pool<Witness> pool_{arena_};
  Pool<RangeSet::Piece> pieces_{arena_};
  boost::intrusive::set<Witness, boost::intrusive::key_of_value<End>> witnesses_;
  size_t bytes_ = 0;
  RangeSet impossible_{pieces_};  // finding that out is slow
  Range being_made_;              // empty once it has been unmapped
};

}  // namespace pindown::detail
