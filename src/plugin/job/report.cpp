// Hands out the process's statistics: in a memfd, where `pindown top` finds them, and in a file that outlasts
// the process.
#include "plugin/job/report.hpp"

#include <sys/mman.h>

#include <mutex>

#include "base/descriptor.hpp"
#include "base/printable.hpp"
#include "plugin/job/place.hpp"
#include "plugin/job/profile.hpp"
#include "plugin/job/record.hpp"
#include "plugin/record/record_file.h"
#include "plugin/switches.hpp"

namespace pindown::job {
namespace {

struct Outlets {
  std::mutex mutex;
  const pid_t process = getpid();
  long long start = 0;
  bool has_joined = false;
  bool is_exiting = false;

  detail::Descriptor live;
  size_t live_size = 0;
  record_file file{};
  bool has_warned = false;
  long long next_write = 0;
  std::optional<Protection> protection_written;
};
Outlets& outlets = *new Outlets;  // never destroyed, as caches may be used until the process ends

const std::string& pattern = *new std::string(plugin::trimmed_setting("PINDOWN_STATS"));

const int forgets_parents = pthread_atfork(nullptr, nullptr, [] {
  outlets.live = detail::Descriptor();
  new (&outlets) Outlets;
});

Json text_or_null(const char* text) { return text != nullptr && text[0] != '\0' ? Json(text) : Json(); }
double seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

JsonText report(const Record& record, const identity& who, bool finished) {
  const pindown_stats& stats = record.stats;
  const pindown_figures& figures = record.figures;
  std::vector<JsonText> stacks;
  std::vector<JsonText> reasons;
  std::vector<JsonText> sources;
  for (const auto& [stack, way] : record.ways)
    stacks.push_back(JsonText::object({{"name", stack}, {"way", way.name}, {"why", way.why}}));
  for (const auto& [reason, sum] : record.uncached)
    reasons.push_back(JsonText::object({{"reason", reason}, {"count", sum.count}, {"bytes", sum.bytes}}));
  uint64_t unseen = 0;
  for (const auto& [name, changes] : figures.sources) {
    if (changes != 0 && record.knows_origins())
      sources.push_back(JsonText::object({{"source", name}, {"count", changes}}));
    unseen += changes;
  }
  JsonText::Fields fields{{"format", RECORD_FORMAT},
                          {"version", RECORD_VERSION},
                          {"release", pindown_version()},
                          {"job", text_or_null(who.job)},
                          {"launch", text_or_null(who.launch)},
                          {"user", who.user},
                          {"host", who.host},
                          {"pid", outlets.process},
                          {"program", program_invocation_short_name},
                          {"rank", only_if(who.place.rank >= 0, who.place.rank)},
                          {"ranks", only_if(who.place.ranks >= 0, who.place.ranks)},
                          {"local_ranks", std::max(who.place.local_ranks, 1L)},
                          {"start", static_cast<double>(outlets.start) / 1e3},
                          {"end", static_cast<double>(time_now()) / 1e3},
                          {"finished", finished},
                          {"protection", name_of(record.protection())},
                          {"stacks", JsonText::array(stacks)},
                          {"monitor", only_if(stats.monitor != 0, pindown_monitor_name(stats.monitor))},
                          {"doubt", text_or_null(pindown_doubt())},
                          {"max_bytes", only_if(stats.max_bytes != 0, stats.max_bytes)},
                          {"max_regions", only_if(stats.max_regions != 0, stats.max_regions)},
                          {"uncached_reason", text_or_null(record.latest_reason.c_str())},
                          {"uncached_by_reason", JsonText::array(reasons)},
                          {"unseen_by_source", JsonText::array(sources)},
                          {"unseen_changes", only_if(record.knows_origins(), unseen)},
                          {"stale_requests", only_if(record.knows_origins(), figures.stale_requests)},
                          {"bytes_hit", only_if(stats.monitor != 0, figures.bytes_hit)},
                          {"register_seconds", only_if(record.nanoseconds != 0, seconds(record.nanoseconds))},
                          {"recycled_bytes", figures.recycled_bytes},
                          {"recycled_seconds", seconds(figures.recycled_nanoseconds)},
                          {"recycled_registered", figures.recycled_registered},
                          {"why_not_recycling", text_or_null(figures.why_not_recycling)},
                          {"call_sites", profile::call_sites()}};
  for (const Counter& counter : kCounters) fields.emplace_back(counter.name, stats.*counter.field);
  return JsonText::object(fields, ",\n ");
}

// Spaces cover what is left of a longer text. The program may have closed the descriptor.
void write_live(std::string text) {
  if (outlets.live.get() < 0) outlets.live = detail::Descriptor(memfd_create(kLiveName, MFD_CLOEXEC));
  outlets.live_size = std::max(outlets.live_size, text.size());
  text.resize(outlets.live_size, ' ');
  if (const int live = outlets.live.get(); lseek(live, 0, SEEK_SET) == 0)
    write_without_signals(live, text.c_str());
}

// A rank that is killed then loses at most a tenth of its run, and a job writes 1,000 files a second at most.
long long time_between_writes(const identity& who) {
  return std::max<long long>(std::clamp((time_now() - outlets.start) / 10, 900LL, 60'000LL), who.place.ranks);
}

void write_file(const identity& who, const std::string& text, bool is_lasting) {
  if (pattern.empty()) return;
  int error = outlets.file.folder[0] == '\0' ? make_record_folder(&outlets.file, pattern.c_str(), &who) : 0;
  if (error == 0) error = write_record(&outlets.file, &who, text.c_str(), is_lasting);
  if (error == 0 || std::exchange(outlets.has_warned, true)) return;
  const std::string warning =
      detail::text_of("pindown: cannot write statistics to ", detail::printable(pattern), ": ",
                      detail::errno_text(error), '\n');
  write_without_signals(STDERR_FILENO, warning.c_str());
}

}  // namespace

// A child that was made with no fork handlers has its parent's outlets.
void publish(Occasion occasion) noexcept try {
  const detail::NoCancellation uncancellable;
  if (outlets.process != getpid()) return;
  const std::lock_guard locked(outlets.mutex);
  const Record record = current_record();
  outlets.is_exiting = outlets.is_exiting || occasion >= Occasion::exit;
  outlets.has_joined = outlets.has_joined || occasion != Occasion::exit || record.stats.misses != 0;
  if (!outlets.has_joined) return;

  if (outlets.start == 0) outlets.start = time_of_process_start();
  const identity who = own_identity();
  const bool finished = outlets.is_exiting || occasion == Occasion::rest;
  const std::string text = report(record, who, finished).text() + '\n';
  if (!outlets.is_exiting) write_live(text);
  if (!finished && outlets.protection_written == record.protection() && time_now() < outlets.next_write)
    return;
  write_file(who, text, record.protection() != Protection::unused);
  outlets.protection_written = record.protection();
  outlets.next_write = finished ? 0 : time_now() + time_between_writes(who);
} catch (const std::exception&) {
  // The job goes on, and the next try may have memory.
}

}  // namespace pindown::job

using namespace pindown::job;

void pindown_job_join() { publish(Occasion::news); }

void pindown_job_note_stock(const char* stack, const char* why) { note_way(stack, "stock", why); }

void pindown_job_exit(bool was_launched) {
  publish(was_launched ? Occasion::exit_of_launched : Occasion::exit);
}
