// What the preloaded library calls when the program uses libfabric. It decides which providers are served,
// and how.
#include <pthread.h>

#include <list>
#include <utility>

#include "plugin/fabric/imported_monitor.hpp"
#include "plugin/fabric/library.hpp"
#include "plugin/fabric/timed_verbs.hpp"
#include "plugin/job/job.hpp"
#include "plugin/job/verbs_cache.hpp"
#include "plugin/switches.hpp"

namespace pindown::fabric {
namespace {

struct Copy;

// An object's operations, of which we watch one.
struct WatchedOps : fi_ops {
  static WatchedOps& of(fid* object) { return *static_cast<WatchedOps*>(object->ops); }
  void take_over(fid& object, Copy& owner) {
    if (object.ops == this) return;
    static_cast<fi_ops&>(*this) = real = *object.ops;
    copy = &owner;
    object.ops = this;
  }

  fi_ops real{};
  Copy* copy = nullptr;
};

struct Copy {
  const Library library;
  bool verbs_is_served_beneath = false;
  ImportedMonitor* imported = nullptr;  // never destroyed
  fid_mem_monitor own_monitor{};
  // libfabric takes one monitor only, and Open MPI imports its own before we know the provider.
  fid_mem_monitor* others_monitor = nullptr;
  WatchedOps watching_for_an_import{};
  WatchedOps watching_for_its_end{};
};

std::mutex mutex;
std::list<Copy>& copies = *new std::list<Copy>;

// The other importer's hooks would take libfabric's lock inside our callbacks, which allocate.
fi_ops_mem_notify ignoring{sizeof(ignoring), [](fid_mem_monitor*, const void*, size_t) {}};

// The user's own choice stands, and needs no warning.
bool user_keeps_us_out(const Library& library) {
  const bool off = plugin::libfabric_setting() == "off";
  const std::string monitor = library.chosen_monitor();
  if (monitor == "disabled" || library.max_count() == 0)
    return true;  // nothing is cached, so nothing is stale
  if (off || !monitor.empty())
    job::note_way(library.name(), "stock", off ? "PINDOWN_LIBFABRIC is off" : "FI_MR_CACHE_MONITOR is set");
  return off || !monitor.empty();
}

void after_fork_in_child() {
  new (&mutex) std::mutex;
  for (const Copy& copy : copies) {
    if (copy.imported != nullptr) new (copy.imported) ImportedMonitor(copy.imported->importer());
  }
}

// It comes before libfabric's own end.
void at_exit() {
  for (const Copy& copy : copies) {
    if (copy.imported != nullptr) copy.imported->stop();
  }
}

int import_own_monitor(Copy& copy, ImportedMonitor& ours) {
  if (copy.library.version() < FI_VERSION(1, 14)) return -FI_ENOSYS;
  copy.own_monitor = {{FI_CLASS_MEM_MONITOR, nullptr, nullptr}, &ours, nullptr};
  fid* cache = nullptr;
  int status = copy.library.find<decltype(fi_open)>("fi_open")(FI_VERSION(1, 13), "mr_cache", nullptr, 0, 0,
                                                               &cache, nullptr);
  if (status != 0) return status;
  // It may be a handle that we watch, and we have the lock.
  const bool is_watched = cache->ops == &copy.watching_for_an_import;
  status =
      (is_watched ? copy.watching_for_an_import.real : *cache->ops).bind(cache, &copy.own_monitor.fid, 0);
  fi_close(cache);
  return status;
}

void import_into(Copy& copy, std::string_view provider) {
  constexpr size_t kLibfabricsDefault = 1024;
  constexpr size_t kEfasDefault = size_t{1} << 18;  // nine tenths of the device's max_mr are fewer
  if (const char* obstacle = job::why_cannot_guard()) throw std::runtime_error(obstacle);
  static const bool once =
      pthread_atfork(nullptr, nullptr, after_fork_in_child) == 0 && std::atexit(at_exit) == 0;
  if (!once) throw std::bad_alloc();
  const Library& library = copy.library;
  fid_mem_monitor* handle = copy.others_monitor != nullptr ? copy.others_monitor : &copy.own_monitor;
  const size_t entries =
      std::max(library.max_count().value_or(0), provider == "efa" ? kEfasDefault : kLibfabricsDefault);
  auto ours = std::make_unique<ImportedMonitor>(ImportedMonitor::Importer{
      library.name(), handle, nullptr, library.version() >= FI_VERSION(2, 1), entries});
  if (const int status = copy.others_monitor == nullptr ? import_own_monitor(copy, *ours) : 0)
    detail::fail_errno(-status, "it does not take our monitor");
  ours->tell_of_changes_by(handle->import_ops->notify);
  handle->import_ops = &ignoring;
  handle->export_ops = copy.imported = ours.release();
  job::note_awaited(library.name(), "its cache has not come to our monitor");
}

// Only verbs, efa and later cxi ask the monitor before each hit. The others that cache do so by themselves,
// or need to be told of a change before its call returns.
void serve(Copy& copy, std::string_view layers) {
  const Library& library = copy.library;
  const std::string_view provider = layers.substr(0, layers.find(';'));
  const bool asks = provider == "verbs" || provider == "efa" ||
                    (provider == "cxi" && library.version() >= FI_VERSION(1, 21));
  if (provider == "verbs" || provider == "efa") time_verbs_of(library);
  if (provider == "verbs" && copy.verbs_is_served_beneath) {
    job::note_way(library.name(), "beneath");
  } else if (asks && copy.imported == nullptr) {
    // Another's monitor would have taken its place.
    if (copy.others_monitor == nullptr && library.uses_kdreg2())
      return job::note_way(library.name(), "kdreg2");
    if (!user_keeps_us_out(library)) import_into(copy, provider);
  } else if (!asks &&
             std::ranges::count(std::array{"opx", "psm2", "psm3", "cxi", "gni", "lpp"}, provider) != 0) {
    job::note_way(detail::text_of(library.name(), ", ", provider), "stock",
                  "pindown cannot serve that provider");
  }
}

template <typename Work>
void with_copy_that_has(const void* function, Work work) noexcept {
  const void* identity = Library::identity_of(function);  // first, as it takes the loader's lock
  const std::lock_guard locked(mutex);
  const auto found =
      std::ranges::find(copies, identity, [](const Copy& copy) { return copy.library.identity(); });
  std::string name = "libfabric";
  try {
    Copy& copy = found != copies.end() ? *found : copies.emplace_back(Copy{Library(function)});
    name = copy.library.name();
    work(copy);
  } catch (const std::exception& error) {
    job::keep_out_of(name, error.what());
  }
}

int note_end_of_import(fid* monitor) {
  const std::lock_guard locked(mutex);
  const WatchedOps& ops = WatchedOps::of(monitor);
  Copy& copy = *ops.copy;
  copy.others_monitor = nullptr;
  if (copy.imported != nullptr && &copy.imported->importer().handle->fid == monitor)
    std::exchange(copy.imported, nullptr)->stop();
  return ops.real.close(monitor);
}

int note_import(fid* cache, fid* monitor, uint64_t flags) {
  const WatchedOps& ops = WatchedOps::of(cache);
  const int status = ops.real.bind(cache, monitor, flags);
  if (status != 0) return status;
  const std::lock_guard locked(mutex);
  Copy& copy = *ops.copy;
  copy.others_monitor = reinterpret_cast<fid_mem_monitor*>(monitor);
  copy.watching_for_its_end.take_over(*monitor, copy);
  copy.watching_for_its_end.close = note_end_of_import;
  return 0;
}

}  // namespace
}  // namespace pindown::fabric

using namespace pindown;
using namespace pindown::fabric;

void pindown_fabric_opening(const void* function, const void* attributes) {
  const auto* opened = static_cast<const fi_fabric_attr*>(attributes);
  if (opened == nullptr || opened->prov_name == nullptr) return;
  with_copy_that_has(function, [&](Copy& copy) { serve(copy, opened->prov_name); });
}

void pindown_fabric_cache_opened(const void* function, void* handle) {
  with_copy_that_has(function, [&](Copy& copy) {
    copy.watching_for_an_import.take_over(*static_cast<fid*>(handle), copy);
    copy.watching_for_an_import.bind = note_import;
  });
}

// Such a provider, as Intel MPI has, keeps a private copy of libfabric's cache, which no import reaches.
bool pindown_fabric_takes_provider(const void* function, const void* code) {
  bool takes_it = false;
  with_copy_that_has(function, [&](Copy& copy) {
    if (user_keeps_us_out(copy.library)) return;
    if (const char* obstacle = job::why_cannot_cache()) throw std::runtime_error(obstacle);
    if (job::fork_init_stands()) throw std::runtime_error(PINDOWN_FORK_INIT_STANDS);
    const job::SiteLimits limits{copy.library.max_size().value_or(0), copy.library.max_count().value_or(0)};
    if (!job::verbs_cache::put_beneath(code, limits))
      throw std::runtime_error("its verbs provider's calls cannot be had");
    takes_it = copy.verbs_is_served_beneath = true;
  });
  return takes_it;
}
