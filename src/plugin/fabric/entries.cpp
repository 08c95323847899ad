// What the preloaded library calls when the program uses libfabric. It decides which providers are served,
// and how.
#include <dlfcn.h>
#include <pthread.h>

#include <utility>

#include "plugin/fabric/imported_monitor.hpp"
#include "plugin/job/imports.hpp"
#include "plugin/job/job.hpp"
#include "plugin/job/verbs_cache.hpp"
#include "plugin/switches.hpp"

namespace pindown::fabric {
namespace {

std::mutex mutex;
std::string& stack = *new std::string("libfabric");
bool verbs_is_served_beneath = false;
ImportedMonitor* imported = nullptr;  // never destroyed

// libfabric takes one monitor only, and Open MPI imports its own before we know the provider.
fid_mem_monitor* others_monitor = nullptr;
fi_ops watching_for_an_import;
decltype(fi_ops::bind) real_bind;
fi_ops watching_for_its_end;
decltype(fi_ops::close) real_close;

fi_ops_mem_monitor our_callbacks = [] {
  fi_ops_mem_monitor callbacks = ImportedMonitor::callbacks<imported>();
  callbacks.start = [](fid_mem_monitor*) { return job::note_way(stack, "import"), 0; };
  callbacks.stop = [](fid_mem_monitor*) { imported->end_every_entry(), pindown_job_write_stats(false); };
  return callbacks;
}();

// The other importer's hooks would take libfabric's lock inside our callbacks, which allocate.
fi_ops_mem_notify ignoring{sizeof(ignoring), [](fid_mem_monitor*, const void*, size_t) {}};

#define FABRIC_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(libfabric, #name))

// Our own library would find the preloaded functions first.
void* library_with(const void* function) {
  Dl_info object{};
  dladdr(function, &object);
  void* libfabric = dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  if (libfabric == nullptr) detail::fail(ENOENT, "its library cannot be found");
  const uint32_t version = FABRIC_FUNCTION(fi_version)();
  stack = detail::text_of("libfabric ", FI_MAJOR(version), '.', FI_MINOR(version));
  return libfabric;
}

// The user's own choice stands, and needs no warning.
bool user_keeps_us_out() {
  const bool off = plugin::libfabric_setting() == "off";
  const char* monitor = std::getenv("FI_MR_CACHE_MONITOR");
  const char* count = std::getenv("FI_MR_CACHE_MAX_COUNT");
  if ((monitor != nullptr && std::string_view(monitor) == "disabled") ||
      (count != nullptr && std::string_view(count) == "0"))
    return true;  // nothing is cached, so nothing is stale
  if (off || monitor != nullptr)
    job::note_way(stack, "stock", off ? "PINDOWN_LIBFABRIC is off" : "FI_MR_CACHE_MONITOR is set");
  return off || monitor != nullptr;
}

void import_into(void* libfabric) {
  static fid_mem_monitor own{{FI_CLASS_MEM_MONITOR, nullptr, nullptr}, &our_callbacks, nullptr};
  if (const char* objection = job::objection_to_a_guard()) throw std::runtime_error(objection);
  const uint32_t version = FABRIC_FUNCTION(fi_version)();
  fid_mem_monitor* handle = others_monitor;
  void* room = ::operator new(sizeof(ImportedMonitor));  // first, as nothing may fail after the import
  if (handle == nullptr) {
    fid* cache = nullptr;
    int status = version >= FI_VERSION(1, 14)
                     ? FABRIC_FUNCTION(fi_open)(FI_VERSION(1, 13), "mr_cache", nullptr, 0, 0, &cache, nullptr)
                     : -FI_ENOSYS;
    if (status == 0) {
      status = fi_import_fid(cache, &own.fid, 0);
      fi_close(cache);
    }
    if (status != 0) ::operator delete(room), detail::fail_errno(-status, "it does not take our monitor");
    handle = &own;
  }
  imported = new (room) ImportedMonitor({handle, handle->import_ops->notify, version >= FI_VERSION(2, 1)});
  handle->import_ops = &ignoring;
  handle->export_ops = &our_callbacks;
  job::note_way(stack, "stock", "its cache has not come to our monitor");  // until it calls `start`

  static const bool once = pthread_atfork(nullptr, nullptr,
                                          [] {
                                            new (&mutex) std::mutex;
                                            if (imported != nullptr)
                                              new (imported) ImportedMonitor(imported->importer());
                                          }) == 0 &&
                           std::atexit([] {
                             if (imported != nullptr) imported->stop();  // before libfabric's own end
                           }) == 0;
  std::ignore = once;
}

// Only verbs, efa and later cxi ask the monitor before each hit. The others that cache do so by themselves,
// or need to be told of a change before its call returns.
void serve(void* libfabric, std::string_view layers) {
  const std::string_view provider = layers.substr(0, layers.find(';'));
  const bool asks = provider == "verbs" || provider == "efa" ||
                    (provider == "cxi" && FABRIC_FUNCTION(fi_version)() >= FI_VERSION(1, 21));
  if (provider == "verbs" && verbs_is_served_beneath) {
    job::note_way(stack, "beneath");
  } else if (asks) {
    if (imported == nullptr && !user_keeps_us_out()) import_into(libfabric);
  } else if (std::ranges::count(std::array{"opx", "psm2", "psm3", "cxi", "gni", "lpp"}, provider) != 0) {
    job::note_way(detail::text_of(stack, ", ", provider), "stock", "pindown cannot serve that provider");
  }
}

template <typename Work>
bool or_keep_out(Work work) noexcept try {
  const std::lock_guard locked(mutex);
  return work();
} catch (const std::exception& error) {
  job::keep_out_of(stack, error.what());
  return false;
}

int note_end_of_import(fid* monitor) {
  const std::lock_guard locked(mutex);
  others_monitor = nullptr;
  if (imported != nullptr && &imported->importer().handle->fid == monitor)
    std::exchange(imported, nullptr)->stop();
  return real_close(monitor);
}

int note_import(fid* cache, fid* monitor, uint64_t flags) {
  const int status = real_bind(cache, monitor, flags);
  if (status != 0) return status;
  const std::lock_guard locked(mutex);
  others_monitor = reinterpret_cast<fid_mem_monitor*>(monitor);
  watching_for_its_end = *monitor->ops;
  real_close = std::exchange(watching_for_its_end.close, note_end_of_import);
  monitor->ops = &watching_for_its_end;
  return 0;
}

}  // namespace
}  // namespace pindown::fabric

using namespace pindown::fabric;

void pindown_fabric_opening(fi_fabric_fn* real, const void* attributes) {
  const auto* fabric = static_cast<const fi_fabric_attr*>(attributes);
  if (fabric == nullptr || fabric->prov_name == nullptr) return;
  or_keep_out([&] { return serve(library_with(reinterpret_cast<void*>(real)), fabric->prov_name), true; });
}

void pindown_fabric_cache_opened(void* handle) {
  const std::lock_guard locked(mutex);
  fid& cache = *static_cast<fid*>(handle);
  watching_for_an_import = *cache.ops;
  real_bind = std::exchange(watching_for_an_import.bind, note_import);
  cache.ops = &watching_for_an_import;
}

// Such a provider, as Intel MPI has, keeps a private copy of libfabric's cache, which no import reaches.
bool pindown_fabric_takes_provider(const void* code) {
  return or_keep_out([&] {
    library_with(pindown::job::function_seen_from(code, "fi_version"));
    if (user_keeps_us_out()) return false;
    if (const char* objection = pindown::job::objection_to()) throw std::runtime_error(objection);
    if (pindown::job::fork_init_stands()) throw std::runtime_error("ibv_fork_init is in force");
    if (!pindown::job::verbs_cache::put_beneath(code))
      throw std::runtime_error("its verbs provider's calls cannot be had");
    return verbs_is_served_beneath = true;
  });
}
