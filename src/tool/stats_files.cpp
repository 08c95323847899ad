#include "tool/stats_files.hpp"

#include <fcntl.h>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/lexical_cast/try_lexical_convert.hpp>
#include <future>
#include <thread>

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

// A link beneath it is not followed: in a shared tree, it may be anybody's.
void list_files(const fs::path& folder, std::vector<std::string>& files, StatsFiles& found) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    const std::string& path = entry->path().native();
    if (!entry->is_symlink(ignored) && entry->is_directory(ignored)) {
      list_files(entry->path(), files, found);
    } else if (boost::iends_with(path, ".json", std::locale::classic())) {
      files.push_back(path);
    } else if (!path.ends_with(".json.part")) {  // a rank is writing it
      found.skipped.push_back({path, "its name does not end in .json"});
    }
  }
  if (error == std::errc::permission_denied) {
    ++found.forbidden;
  } else if (error) {
    found.skipped.push_back({folder, error.message()});
  }
}

// `run` takes a folder's name without the spaces around it, and may have filled in a pattern.
std::string as_run_took_it(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) ? path : fixed_part_of(boost::trim_copy(path));
}

}  // namespace

std::string as_pattern(const std::string& folder) { return boost::replace_all_copy(folder, "%", "%%"); }

std::string fixed_part_of(const std::string& pattern) {
  std::string fixed;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char next = pattern[at] == '%' ? pattern[at + 1] : '\0';
    if (next == 'j' || next == 'u' || next == 'h') return fs::path(fixed).remove_filename() / ".";
    fixed += pattern[at];
    if (next == '%') ++at;
  }
  return fixed;
}

StatsFiles::StatsFiles(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& given : paths) {
    const fs::path path = fs::path(as_run_took_it(given)).lexically_normal();
    if (access(path.c_str(), R_OK) != 0) detail::fail_errno(errno, "cannot read ", fs::path(given));
    has_a_folder = has_a_folder || is_directory(path);
    is_directory(path) ? list_files(path, files, *this) : files.push_back(path);
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());

  processes.resize(files.size());
  std::vector<std::optional<detail::Error>> errors(files.size());
  std::atomic<size_t> next = 0;
  const auto read_some = [&] {
    for (size_t i = 0; (i = next++) < files.size();) {
      const int file = open(files[i].c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY);
      try {
        if (file < 0) detail::fail_errno(errno, "it cannot be opened");
        processes[i] = ProcessStats::read(file);
      } catch (const std::runtime_error& why) {
        const auto* error = dynamic_cast<const detail::Error*>(&why);
        errors[i].emplace(error != nullptr ? error->code() : EINVAL, why.what());
      }
      close(file);
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>({files.size() / 1000, std::thread::hardware_concurrency(), 8}))
    helpers.push_back(std::async(read_some));
  read_some();
  for (std::future<void>& helper : helpers) helper.get();

  for (size_t i = 0; i < files.size(); ++i) {
    if (!errors[i]) continue;
    errors[i]->code() == EACCES ? void(++forbidden) : skipped.push_back({files[i], errors[i]->what()});
  }
  for (ProcessStats& one : processes) {  // a rank may have known only its user's number
    if (uid_t user = 0; boost::conversion::try_lexical_convert(one.user, user)) one.user = name_of_user(user);
  }
  std::erase_if(processes,
                [&](const ProcessStats& one) { return errors[&one - processes.data()].has_value(); });
}

}  // namespace pindown::tool
