#include "notify/file_source.hpp"

namespace pindown::detail {

void FileSource::add_user() {
  const std::lock_guard locked(mutex_);
  ++users_;
}

void FileSource::remove_user() noexcept {
  const std::lock_guard locked(mutex_);
  if (--users_ != 0) return;
  stop();
  dispatcher_.with_lock([this](Mappings&) { note({kAllAddresses, Effect::unknown}); });
}

// Files that only have a handle can still be watched after the next start.
void FileSource::stop() noexcept {
  dispatcher_.with_lock([this](Mappings&) {
    files_.for_each_watched([this](Range range) { dispatcher_.deliver({range, Effect::unknown}); });
  });
  inotify_.close();
}

void FileSource::close_descriptors() noexcept {
  inotify_.close_descriptors();
  // A thread that the child lacks may have been changing the list. The handles then last until an exec.
  if (!dispatcher_.is_locked()) files_.close_handles();
}

const Refusal* FileSource::watch_with_files(EventQueue& queue, Range range) noexcept {
  const Refusal* refusal = dispatcher_.with_lock([&](Mappings&) { return refusals_.use(range); });
  if (refusal != nullptr) return refusal;

  const std::lock_guard locked(mutex_);
  drain();  // a deleted file's inode number may be the new file's
  Range last_file;
  for (Range left = range; !left.empty() && refusal == nullptr;) {
    bool is_a_file = false;
    const std::optional<Mapping> mapping = dispatcher_.with_lock([&](Mappings& mappings) {
      const std::optional<Mapping> found = mappings.covering_with_file(left);
      is_a_file = found && (found->backing == Backing::shared || found->backing == Backing::private_file) &&
                  !mappings.is_of_loaded_object(*found);
      return found;
    });
    if (!mapping) return &kUnmapped;
    left.begin = mapping->range.end;
    if (!is_a_file) continue;
    last_file = mapping->range;
    refusal = watch_file(*mapping);
  }
  if (refusal == nullptr) refusal = dispatcher_.watch(queue, range, Allowed::watched_files);
  dispatcher_.with_lock([&](Mappings&) {
    if (refusal == nullptr) refusals_.forget(range);
    if (refusal != nullptr && refusal->code == EOPNOTSUPP) refusals_.add(last_file, refusal);
  });
  return refusal;
}

const Refusal* FileSource::watch_file(const Mapping& mapping) noexcept {
  Descriptor handle;
  long seals = 0;
  const bool has_a_watch = dispatcher_.with_lock([&](Mappings&) {
    const MappedFiles::File* known = files_.find(mapping.file);
    if (known == nullptr) return false;
    if (known->handle) handle = open_handle(path_of_descriptor(known->handle.get()).data());
    seals = known->seals;
    return known->watch >= 0;
  });
  if (has_a_watch) return nullptr;
  const FoundFile file(mapping, std::move(handle), seals);
  if (file.refusal() != nullptr) return file.refusal();

  if (!inotify_.descriptor()) {
    if (!inotify_.open()) return &kNoInotify;
    ++starts_;
    dispatcher_.increment_all_counters();  // so that subscribers come to follow the new descriptor
  }
  if (file.needs_trial() && mapping.file.device != last_proved_device_) {
    if (!passes_trial(file)) return file.if_trial_fails();
    last_proved_device_ = mapping.file.device;
  }
  // The lock keeps an unmap from ending the file's record between the two steps.
  return dispatcher_.with_lock([&](Mappings&) -> const Refusal* {
    const int watch = inotify_.add(file.handle().get());
    if (watch < 0) return watch == -EACCES ? &kNoFile : &kNoInotify;
    return files_.add_watch(mapping, watch, file.is_on_disk()) ? nullptr : &kNoInotify;
  });
}

// The sibling stays empty, so no limit on the size of files can stop the trial.
bool FileSource::passes_trial(const FoundFile& file) noexcept {
  constexpr off_t kHole = off_t{1} << 30;  // a multiple of every page size
  const Descriptor sibling = file.make_sibling();
  const int watch = inotify_.add(sibling.get());
  return watch >= 0 && raw_syscall(SYS_ftruncate, sibling.get(), 0) == 0 && drain(watch) &&
         raw_syscall(SYS_fallocate, sibling.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kHole) ==
             0 &&
         drain(watch);
}

void FileSource::catch_up() noexcept {
  if (flag().quiet()) return;
  const std::lock_guard locked(mutex_);
  if (!flag().quiet()) drain();
}

bool FileSource::drain(int watch) noexcept {
  bool seen = false;
  const bool alive = inotify_.drain([&](const inotify_event& event) {
    seen = seen || (event.wd == watch && (event.mask & IN_MODIFY) != 0);
    dispatcher_.with_lock([&](Mappings&) { report(event); });
  });
  if (!alive) stop();
  return seen;
}

// An overflow may have hidden the end of a watch, so it ends them all.
void FileSource::report(const inotify_event& event) noexcept {
  const Effect effect = event.mask == IN_MODIFY ? Effect::discard : Effect::unknown;
  const auto deliver = [&](Range range) { dispatcher_.deliver({range, effect}); };
  if ((event.mask & IN_Q_OVERFLOW) != 0) return files_.for_each_watched(deliver);
  files_.for_each_watched(deliver, event.wd);
}

bool FileSource::follows(Range range) noexcept {
  return starts_ != 0 && dispatcher_.with_lock([&](Mappings&) { return files_.followed().overlaps(range); });
}

bool FileSource::follow_file(const Mapping& mapping, Mappings& mappings) noexcept {
  const std::optional<Mapping> now =
      mapping.file != Mapping::File() ? mapping : mappings.covering_with_file(mapping.range);
  return now && now->range.contains(mapping.range) && files_.follow(*now);
}

void FileSource::note_shared_map(Range range, int descriptor) noexcept {
  if (users_ != 0) files_.keep_handle(range, descriptor);
}

void FileSource::note(const Change& change) noexcept {
  if (change.effect == Effect::discard) return;
  files_.forget(change.range);
  refusals_.forget(change.range);
}

}  // namespace pindown::detail
