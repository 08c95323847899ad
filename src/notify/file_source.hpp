// The event source that hears, through inotify, when any process truncates a mapped file or punches a hole in
// it. Nothing reads its events unasked, so a hit in such a mapping must look at its flag.
#pragma once

#include <mutex>

#include "notify/dispatcher.hpp"
#include "notify/found_file.hpp"
#include "notify/mapped_files.hpp"
#include "notify/recent_refusals.hpp"

namespace pindown::detail {

// It needs the hooks beside it, as remap_file_pages has no other event. It opens its instance at the first
// watch, and closes it with its last user.
class FileSource final : public EventSource {
 public:
  explicit FileSource(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  void add_user() override;
  void remove_user() noexcept override;
  // For a forked child.
  void close_descriptors() noexcept;

  // As Dispatcher::watch, for a range that has files behind it.
  [[nodiscard]] const Refusal* watch_with_files(EventQueue& queue, Range range) noexcept;
  // Whether a change to the range may show only in the flag.
  [[nodiscard]] bool follows(Range range) noexcept;
  [[nodiscard]] const FileFlag& flag() const noexcept { return inotify_.flag(); }
  // Moves the counters for every change to a file whose call has returned.
  void catch_up() noexcept;

  // Readable when there is something to catch up with. Each start has a new one.
  [[nodiscard]] const Descriptor& descriptor() const noexcept { return inotify_.descriptor(); }
  [[nodiscard]] unsigned starts() const noexcept { return starts_; }

  [[nodiscard]] bool follow_file(const Mapping& mapping, Mappings& mappings) noexcept override;
  void note_shared_map(Range range, int descriptor) noexcept override;
  void note(const Change& change) noexcept override;

 private:
  // These need `mutex_`, and not the dispatcher's lock.
  const Refusal* watch_file(const Mapping& mapping) noexcept;
  bool passes_trial(const FoundFile& file) noexcept;
  // Returns whether the watch had an event.
  bool drain(int watch = -1) noexcept;
  void stop() noexcept;

  // It needs the dispatcher's lock.
  void report(const inotify_event& event) noexcept;

  Dispatcher& dispatcher_;
  std::mutex mutex_;
  std::atomic<size_t> users_ = 0;
  Inotify inotify_;
  uint64_t last_proved_device_ = 0;
  std::atomic<unsigned> starts_ = 0;

  // The dispatcher's lock guards these.
  MappedFiles files_{inotify_};
  RecentRefusals refusals_;
};

}  // namespace pindown::detail
