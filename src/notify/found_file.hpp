// The file behind a mapping, and whether inotify would report every change to its pages.
#pragma once

#include <climits>
#include <string_view>

#include "base/descriptor.hpp"
#include "notify/mapping.hpp"
#include "notify/refusal.hpp"

namespace pindown::detail {

class FoundFile {
 public:
  // Looks for the file by the handle that a hook kept, if any, then by its name, and then among the program's
  // descriptors.
  FoundFile(const Mapping& mapping, Descriptor kept_handle, long seals) noexcept;

  // Null if the file can be watched, maybe only after a trial.
  [[nodiscard]] const Refusal* refusal() const noexcept { return refusal_; }
  [[nodiscard]] bool needs_trial() const noexcept { return if_trial_fails_ != nullptr; }
  [[nodiscard]] const Refusal* if_trial_fails() const noexcept { return if_trial_fails_; }
  [[nodiscard]] bool is_on_disk() const noexcept { return if_trial_fails_ == &kSilentFileSystem; }
  // An empty file with no name, on the same file system.
  [[nodiscard]] Descriptor make_sibling() const noexcept;

  [[nodiscard]] const Descriptor& handle() const noexcept { return handle_; }

 private:
  [[nodiscard]] bool is_memfd() const noexcept { return name_.starts_with("/memfd:"); }
  void search_descriptors() noexcept;
  void judge(Backing backing) noexcept;

  const Mapping::File id_;
  std::array<char, PATH_MAX> path_{};
  std::string_view name_;
  Descriptor handle_;
  long seals_;
  long file_system_ = 0;
  const Refusal* refusal_ = &kNoFile;
  const Refusal* if_trial_fails_ = nullptr;
};

}  // namespace pindown::detail
