// The process's one budget: which caches there are, what they have pinned, and how they share the limit.
#pragma once

#include <array>
#include <atomic>
#include <boost/intrusive/list.hpp>
#include <mutex>

#include "base/range.hpp"
#include "rcache/budget/amount.hpp"

namespace pindown::detail {

class Backend;

// One cache's request that another unpin idle regions.
struct Demand {
  enum class Cause : uint8_t {
    over_budget,      // the automatic budget is full
    backend_refused,  // the system's limit is, which concerns every cache
  };
  Cause cause;
  Amount amount;
  bool urgent = false;                      // the cache that asks has tried its own regions
  bool per_user_only = false;               // only caches that are charged to the user can help
  const Backend* out_of_regions = nullptr;  // only caches that share this one's limit on regions can help
};

// Thread-safe. Its lock is never held around a call to a cache.
//
// Caches with an automatic limit share it. Those that let any thread unpin draw on one pool, and evict each
// other's regions. Each of the others gets an equal part of the limit, since nobody else can take it back.
class ProcessBudget {
 public:
  // The kernel has two counts, and each has a limit of its own.
  enum Account : uint8_t {
    kProcess,  // every pin
    kUser,     // the pins that also count against the user's other processes, as io_uring's do
    kAccounts
  };
  struct Terms {
    std::array<uint64_t, kAccounts> limits{};  // 0 for an account that the cache does not share
    bool pooled = false;

    // The user's is never the higher.
    [[nodiscard]] uint64_t lowest() const { return limits[limits[kUser] != 0 ? kUser : kProcess]; }
  };

  // A cache, as the other caches see it.
  class Member
      : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
   public:
    // Returns what it unpinned.
    virtual Amount give_up(const Demand& demand) noexcept = 0;
    // Another cache has joined.
    virtual void shrink_to_share() noexcept = 0;
    // Unpins the idle regions there, if the calling thread may, as they are in the program's way.
    virtual void yield(Range pages) noexcept = 0;
    // Idle bytes that only the member's own callers can unpin.
    virtual uint64_t bytes_out_of_reach() noexcept = 0;

   protected:
    ~Member() = default;

   private:
    friend ProcessBudget;
    unsigned visitors_ = 0;  // other caches' threads that are calling it
    bool leaving_ = false;
  };

  // Made at the first call, and again in a forked child. Never destroyed. Throws.
  static ProcessBudget& get();

  void join(Member& member, const Terms& terms) noexcept;
  // Waits until no other cache is calling the member.
  void leave(Member& member, const Terms& terms) noexcept;

  void charge(const Terms& terms, uint64_t bytes) noexcept;
  void refund(const Terms& terms, uint64_t bytes) noexcept { charge(terms, -bytes); }

  // It moves whenever any cache has unpinned something.
  [[nodiscard]] uint64_t unpin_count() const noexcept { return unpin_count_; }
  void count_unpin() noexcept { unpin_count_.fetch_add(1, std::memory_order_relaxed); }

  struct Share {
    uint64_t equal_part;  // the limit over the number of caches
    uint64_t ceiling;     // what the cache could have if the others had nothing
    uint64_t now;         // what it can have beside what they do have
    bool user_account_binds;
  };
  // For a member with an automatic limit, which has `own_bytes` charged.
  [[nodiscard]] Share share(const Terms& terms, uint64_t own_bytes) const noexcept;
  [[nodiscard]] bool has_others() const noexcept { return member_count_ > 1; }

  // These four take the locks of the other caches, so the caller must not have its own.
  void ask_others_to_shrink(const Member& newcomer) noexcept;
  // Asks at most `most_members` others, until they have unpinned the amount. Each call starts with the next.
  Amount ask_others(const Member& asker, Demand demand, size_t most_members = SIZE_MAX) noexcept;
  uint64_t bytes_out_of_reach(const Member& asker) noexcept;
  void yield(Range pages) noexcept;

 private:
  struct Totals {
    std::atomic<uint64_t> pooled_bytes;
    std::atomic<unsigned> pooled_members;
    std::atomic<unsigned> members;
  };

  template <typename Visit>
  void visit_others(const Member* asker, Visit visit) noexcept;
  void count(const Terms& terms, int change) noexcept;

  std::array<Totals, kAccounts> totals_{};
  std::atomic<size_t> member_count_ = 0;
  std::atomic<uint64_t> unpin_count_ = 0;
  std::mutex mutex_;
  boost::intrusive::list<Member> members_;
  size_t turn_ = 0;
};

}  // namespace pindown::detail
