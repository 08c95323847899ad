// The files behind mappings that are watched, or that may come to be. Safe beneath malloc.
//
// A watch needs a name or a descriptor, and MPI unlinks and closes a window's file as soon as it is mapped.
// So the hook on mmap keeps a handle to each shared file in memory. A watch made there and then would cost
// every rank one of the user's 128 inotify instances, whether or not it ever sends from the file.
#pragma once

#include <boost/intrusive/list.hpp>

#include "notify/inotify.hpp"
#include "notify/mapping.hpp"
#include "notify/range_set.hpp"

namespace pindown::detail {

// It needs the dispatcher's lock.
class MappedFiles {
 public:
  struct File : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    Mapping::File id;
    std::optional<RangeSet> ranges;  // the record ends when the last is unmapped
    Descriptor handle;               // O_PATH, until there is a watch
    long seals = 0;                  // when it was mapped
    int watch = -1;
    bool on_disk = false;  // so its watch does not suffice for a shared mapping
    File* next_free = nullptr;
  };

  explicit MappedFiles(const Inotify& inotify) : inotify_(inotify) {}

  // The program has mapped its descriptor, shared.
  void keep_handle(Range range, int descriptor) noexcept;
  // Takes over a watch. False if there is no room for it.
  bool add_watch(const Mapping& mapping, int watch, bool on_disk) noexcept;
  // False unless the mapping's file has a watch. From now that watch's events are for this mapping too.
  bool follow(const Mapping& mapping) noexcept;
  // Nothing is mapped there any more.
  void forget(Range range) noexcept;
  // For a forked child.
  void close_handles() noexcept;

  [[nodiscard]] File* find(Mapping::File id) noexcept;
  // Visits the ranges of the file with this watch, or of every file that has one. The visitor may forget
  // them.
  template <typename Visit>
  void for_each_watched(Visit visit, std::optional<int> watch = std::nullopt) {
    for (Range next; !(next = next_watched(next.end, watch)).empty();) visit(next);
  }
  [[nodiscard]] const RangeSet& followed() const noexcept { return followed_; }

 private:
  static constexpr size_t kMostHandles = 64;  // the oldest gives way
  static constexpr size_t kMostFiles = 1024;

  File* find_or_add(Mapping::File id, Range range) noexcept;
  [[nodiscard]] Range next_watched(uintptr_t from, std::optional<int> watch) const noexcept;
  void close_handle(File& file) noexcept;
  void end(File& file) noexcept;

  const Inotify& inotify_;
  Arena arena_;
  Pool<File> records_{arena_};
  Pool<RangeSet::Piece> pieces_{arena_};
  boost::intrusive::list<File> files_;  // oldest first
  RangeSet mapped_{pieces_};            // the ranges of them all
  RangeSet followed_{pieces_};
  size_t handles_ = 0;
};

// Which file a descriptor leads to. Zero unless that is a regular file.
Mapping::File regular_file_of(int descriptor) noexcept;
// Closing such a descriptor, unlike any other, leaves the program's locks on the file alone.
Descriptor open_handle(const char* path) noexcept;

}  // namespace pindown::detail
