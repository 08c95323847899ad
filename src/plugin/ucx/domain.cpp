#include "plugin/ucx/domain.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <cerrno>
#include <fstream>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/process_status.hpp"
#include "base/range.hpp"
#include "base/spin_lock.hpp"
#include "plugin/preload.h"
#include "plugin/ucx/known_handles.hpp"

namespace pindown::ucx {

constinit thread_local bool hiding_errors = false;

namespace {

// ib grants these to every registration, whichever of them it is asked for.
constexpr unsigned kAlwaysGranted = UCT_MD_MEM_ACCESS_RMA;
constexpr unsigned kModes =
    UCT_MD_MEM_FLAG_NONBLOCK | UCT_MD_MEM_FLAG_FIXED | UCT_MD_MEM_FLAG_LOCK | kSymmetricRkey;
constexpr unsigned kKnownFlags = kModes | UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_HIDE_ERRORS;
constexpr int kModeShift = 8;
constexpr size_t kLargeRegion = size_t{512} << 10;

unsigned access_of(unsigned flags) {
  return (flags & kModes) << kModeShift |
         ((flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC) != 0 ? PINDOWN_ACCESS_REMOTE_ATOMIC : 0);
}

unsigned flags_of(unsigned access) {
  return access >> kModeShift | kAlwaysGranted |
         ((access & PINDOWN_ACCESS_REMOTE_ATOMIC) != 0 ? UCT_MD_MEM_ACCESS_REMOTE_ATOMIC : 0);
}

void complete(uct_completion_t* completion) {
  if (--completion->count == 0) completion->func(completion);
}

class Domain;
std::mutex domains_mutex;
boost::intrusive::list<Domain>& domains();

// UCX is C, so nothing here throws. Once a registration exists, nothing allocates on the way to its end.
class Domain : MdOps, public boost::intrusive::list_base_hook<> {
 public:
  Domain(Md& md, unsigned ucx_minor, bool dummy_handles)
      : MdOps(*md.ops),
        md_(md),
        original_(*md.ops),
        takes_params_(takes_reg_params(ucx_minor)),
        completions_may_wait_(completions_may_wait(ucx_minor)),
        dummy_handles_(dummy_handles) {
    close = [](Md* closing) noexcept { of(closing).end(); };
    mem_reg = [](Md* in, void* address, size_t length, uintptr_t how, void** memh) noexcept {
      return of(in).acquire(address, length, how, memh);
    };
    mem_dereg = [](Md* in, const DeregParams* params) noexcept { return of(in).release(*params); };
  }

  bool start(job::SiteLimits limits) {
    pindown_backend backend = job::backend_over(*this, kModes << kModeShift | PINDOWN_ACCESS_ON_DEMAND);
    backend.on_demand_modes = PINDOWN_ACCESS_ON_DEMAND;
    backend.flags |= PINDOWN_BACKEND_LONG_TERM_PINS;
    backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;  // UCX's own cache deregisters from its event thread
    if (const uint64_t lower = limit_if_pinned_twice();
        lower != 0 && (limits.bytes == 0 || lower < limits.bytes))
      limits.bytes = lower;
    cache_ = job::create_cache(backend, {}, limits);
    if (cache_ == nullptr) return false;
    md_.ops = this;
    const std::lock_guard locked(domains_mutex);
    domains().push_back(*this);
    return true;
  }

  void end_every_key() { pindown_flush_all(cache_); }

  // The kernel copies each pinned page into the child. UCX's own cache gives up every region for that, and
  // where UCX has asked for ibv_fork_init, its pools stay out of the child. The lock keeps them from ending.
  void before_fork() {
    end_large_regions();
    mutex_.lock();
    advise_pools(MADV_DONTFORK);
  }
  void after_fork(bool in_parent) {
    if (in_parent) advise_pools(MADV_DOFORK);
    mutex_.unlock();
  }

  int pin(void* address, size_t length, unsigned access, void*& handle) {
    std::unique_ptr<Pin> made(new (std::nothrow) Pin);
    if (!made) return -ENOMEM;
    const RegParams params{RegParams::kFlags, flags_of(access) | UCT_MD_MEM_FLAG_HIDE_ERRORS, -1, 0, 0};
    const uintptr_t how = takes_params_ ? reinterpret_cast<uintptr_t>(&params) : params.flags;
    // ib's status does not tell why. Nor does errno for a large range, which it registers on other threads.
    if (const ucs_status_t status = register_directly(address, length, how, &made->memh, true))
      return status == UCS_ERR_NO_MEMORY || errno == 0 ? -ENOMEM : job::status_after_failed_pin(-EIO);
    made->bytes = detail::pages_of(address, length);
    made->is_a_pool = (params.flags & UCT_MD_MEM_FLAG_LOCK) != 0;
    made->name = dummy_handles_ ? made.get() : made->memh;
    const std::lock_guard locked(mutex_);
    pins_.insert(*made);
    handle = made.release();
    return 0;
  }

  void unpin(void* handle) {
    const std::unique_ptr<Pin> pin(static_cast<Pin*>(handle));
    {
      const std::lock_guard locked(mutex_);
      pins_.erase(pins_.iterator_to(*pin));
      known_.remove(pin->name);
    }
    const DeregParams params{DeregParams::kMemh, 0, pin->memh, nullptr};
    original_.mem_dereg(&md_, &params);
    if (pin->awaiting_end.empty()) return;
    const std::lock_guard locked(mutex_);
    due_.splice(due_.end(), pin->awaiting_end);
    any_due_ = true;
  }

 private:
  using Completions = std::list<uct_completion_t*>;
  struct Pin : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    void* name = nullptr;  // the handle that UCX's callers get
    void* memh = nullptr;
    detail::Range bytes;
    bool is_a_pool = false;  // of a transport's own buffers
    std::atomic<pindown_region*> region = nullptr;
    Completions awaiting_end;
  };
  struct NameOf {
    using type = void*;
    type operator()(const Pin& pin) const { return pin.name; }
  };

  static Domain& of(Md* md) { return *static_cast<Domain*>(md->ops); }

  // A domain that is a singleton may be closed again.
  void end() {
    std::unique_lock locked(domains_mutex);
    if (is_linked()) domains().erase(domains().iterator_to(*this));
    locked.unlock();
    pindown_cache_destroy(cache_);
    complete_invalidations();
    md_.ops = &original_;
    original_.close(&md_);
    delete this;
  }

  // The flags of a registration of ordinary host memory, in terms that we know.
  [[nodiscard]] std::optional<unsigned> cacheable_flags(uintptr_t how) const {
    uint64_t flags = static_cast<unsigned>(how);
    if (takes_params_) {
      const auto& params = *reinterpret_cast<const RegParams*>(how);
      const auto has = [&](uint64_t field) { return (params.field_mask & field) != 0; };
      if (params.field_mask >= 2 * RegParams::kMemoryType ||
          (has(RegParams::kDmabufFd) && params.dmabuf_fd >= 0) ||
          (has(RegParams::kMemoryType) && params.memory_type != 0)) {
        return std::nullopt;
      }
      flags = has(RegParams::kFlags) ? params.flags : 0;
    }
    if ((flags & ~uint64_t{kKnownFlags}) != 0) return std::nullopt;
    return flags;
  }

  unsigned access_for(unsigned flags) {
    const bool on_demand = (flags & UCT_MD_MEM_FLAG_NONBLOCK) != 0 && nonblocking_pins_nothing();
    return access_of(flags) | (on_demand ? PINDOWN_ACCESS_ON_DEMAND : 0);
  }

  void end_large_regions() try {
    size_t bytes_to_keep = size_t{16} << 20;
    std::vector<detail::Range> to_end;
    std::unique_lock locked(mutex_);
    for (const Pin& one : pins_) {
      const bool stays = one.bytes.size() < std::min(kLargeRegion, bytes_to_keep);
      stays ? void(bytes_to_keep -= one.bytes.size()) : to_end.push_back(one.bytes);
    }
    locked.unlock();
    for (const detail::Range bytes : to_end) pindown_flush(cache_, bytes.pointer(), bytes.size());
  } catch (const std::bad_alloc&) {
    end_every_key();
  }

  // The large regions that are left are held. The pages at their ends may have others' bytes.
  void advise_pools(int advice) const {
    if (!pindown_skipped_fork_init()) return;
    const size_t page = detail::page_size();
    for (const Pin& one : pins_) {
      if (one.is_a_pool && one.bytes.size() >= kLargeRegion)
        madvise(static_cast<char*>(one.bytes.pointer()) + page, one.bytes.size() - 2 * page, advice);
    }
  }

  // With relaxed ordering, as on EPYC, a domain may pin each page twice, and ulimit -l counts both. Our
  // caches together take three quarters of that, and a process seldom has more than two domains.
  uint64_t limit_if_pinned_twice() try {
    constexpr size_t kSize = size_t{256} << 10;
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return 0;
    std::vector<char> bytes(kSize);
    const uint64_t before = detail::bytes_in_status("VmPin:");
    void* handle = nullptr;
    if (pin(bytes.data(), kSize, access_of(UCT_MD_MEM_ACCESS_ALL), handle) != 0) return 0;
    const auto unpin_it = [this](void* pinned) { unpin(pinned); };
    const std::unique_ptr<void, decltype(unpin_it)> pinned(handle, unpin_it);
    return detail::bytes_in_status("VmPin:") >= before + 2 * kSize ? limit.rlim_cur * 3 / 4 / 2 / 2 : 0;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  // That depends on the device and on UCX's settings, so the first use tries it: a pin would bring a new page
  // in.
  [[gnu::noinline]] bool nonblocking_pins_nothing() {
    if (const int known = pins_nothing_; known >= 0) return known != 0;
    const size_t size = detail::page_size();
    void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void* handle = nullptr;
    unsigned char resident = 1;
    if (page != MAP_FAILED && pin(page, size, access_of(UCT_MD_MEM_FLAG_NONBLOCK), handle) == 0) {
      mincore(page, size, &resident);
      unpin(handle);
    }
    if (page != MAP_FAILED) munmap(page, size);
    return (pins_nothing_ = (resident & 1) == 0 ? 1 : 0) != 0;
  }

  // What the cache cannot serve goes to the domain as it came, so that errors are the domain's own.
  ucs_status_t acquire(void* address, size_t length, uintptr_t how, void** memh) {
    const std::optional<unsigned> flags = job::PinningForACache::now() ? std::nullopt : cacheable_flags(how);
    pindown_region* region = nullptr;
    if (!flags || pindown_acquire(cache_, address, length, access_for(*flags), &region) != 0)
      return register_directly(address, length, how, memh,
                               (flags.value_or(0) & UCT_MD_MEM_FLAG_HIDE_ERRORS) != 0);
    Pin& pin = *static_cast<Pin*>(pindown_region_handle(region));
    if (pin.region != region) [[unlikely]]
      note_region(pin, region);
    *memh = pin.name;
    return UCS_OK;
  }

  [[gnu::noinline]] ucs_status_t register_directly(void* address, size_t length, uintptr_t how, void** memh,
                                                   bool quietly) {
    hiding_errors = quietly;
    const ucs_status_t status = original_.mem_reg(&md_, address, length, how, memh);
    hiding_errors = false;
    return status;
  }

  [[gnu::noinline]] void note_region(Pin& pin, pindown_region* region) {
    const std::lock_guard locked(mutex_);
    pin.region = region;
    known_.add(pin.name, region);
  }

  ucs_status_t release(const DeregParams& params) {
    pindown_region* region = params.invalidates() ? nullptr : known_.find(params.handle());
    if (region == nullptr) return release_slowly(params);
    end_hold(region);
    return UCS_OK;
  }

  [[gnu::noinline]] ucs_status_t release_slowly(const DeregParams& params) {
    const bool awaited = params.invalidates() && (params.field_mask & DeregParams::kCompletion) != 0;
    Completions completion;
    try {
      if (awaited && completions_may_wait_) completion.push_back(params.completion);
    } catch (const std::bad_alloc&) {
      return UCS_ERR_NO_MEMORY;
    }
    std::unique_lock locked(mutex_);
    const auto found = pins_.find(params.handle());
    if (found == pins_.end()) {
      locked.unlock();
      return original_.mem_dereg(&md_, &params);
    }
    pindown_region* region = found->region;
    found->awaiting_end.splice(found->awaiting_end.end(), completion);
    locked.unlock();
    if (params.invalidates()) pindown_flush(cache_, pindown_region_addr(region), 1);
    end_hold(region);
    if (awaited && !completions_may_wait_) complete(params.completion);
    return UCS_OK;
  }

  void end_hold(pindown_region* region) {
    pindown_release(cache_, region);
    if (any_due_.load(std::memory_order_relaxed)) complete_invalidations();
  }

  // Completions may call the domain again, so they run after the cache's call and not inside it.
  [[gnu::noinline]] void complete_invalidations() {
    std::unique_lock locked(mutex_);
    any_due_ = false;
    const Completions due = std::exchange(due_, {});
    locked.unlock();
    std::ranges::for_each(due, complete);
  }

  Md& md_;
  MdOps& original_;
  const bool takes_params_;
  const bool completions_may_wait_;
  const bool dummy_handles_;
  pindown_cache* cache_ = nullptr;
  detail::SpinLock mutex_;
  // UCX gives back only its own handle.
  boost::intrusive::multiset<Pin, boost::intrusive::key_of_value<NameOf>> pins_;
  KnownHandles known_;
  std::atomic<int> pins_nothing_ = -1;  // not known yet
  Completions due_;
  std::atomic<bool> any_due_ = false;
};

boost::intrusive::list<Domain>& domains() {
  static auto& list = *new boost::intrusive::list<Domain>;  // never destroyed
  return list;
}

void before_fork() {
  domains_mutex.lock();
  for (Domain& domain : domains()) domain.before_fork();
}

// A child must not end its parent's registrations.
template <bool in_parent>
void after_fork() {
  for (Domain& domain : domains()) domain.after_fork(in_parent);
  if (!in_parent) domains().clear();
  domains_mutex.unlock();
}

const int fork_handlers = (domains(), pthread_atfork(before_fork, after_fork<true>, after_fork<false>));

}  // namespace

void end_every_cached_key() noexcept {
  const std::lock_guard locked(domains_mutex);
  for (Domain& domain : domains()) domain.end_every_key();
}

void cache_registrations_of(Md& md, unsigned ucx_minor, bool dummy_handles, job::SiteLimits limits) noexcept {
  std::unique_ptr<Domain> domain(new (std::nothrow) Domain(md, ucx_minor, dummy_handles));
  if (domain && domain->start(limits)) std::ignore = domain.release();  // it ends when the domain closes
}

}  // namespace pindown::ucx
