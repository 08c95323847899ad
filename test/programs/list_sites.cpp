// Usage: list_sites FILE...
// Prints the scan's verdict on each place in the files that could be a system call, and the scan's time.
#include <sys/stat.h>

#include <chrono>
#include <cstdio>

#include "base/descriptor.hpp"
#include "notify/scan/scan.hpp"

using namespace pindown::detail;

namespace {

const char* word_for(const Scan& scan, Scan::Finding finding) {
  if (finding.verdict != Scan::Verdict::needs_hook)
    return std::array{"none", "harmless", "", "unproved"}[static_cast<size_t>(finding.verdict)];
  const Site site = scan.site(finding.address);
  const auto is_long = [](Site::Place place) { return place.length >= 5 || Decoder::kShortest == 4; };
  if (std::ranges::any_of(site.run, is_long)) return "hook";
  if (site.filler[0].length != 0) return "hook-by-filler";
  return site.neighbours[0].length != 0 ? "hook-by-neighbour" : "no-room";
}

void list(Decoder& decoder, const char* path) {
  const Descriptor opened = open_to_read(path);
  struct stat status {};
  if (fstat(opened.get(), &status) != 0 || status.st_size == 0) return;
  const auto start = std::chrono::steady_clock::now();
  void* bytes = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, opened.get(), 0);
  const ElfFile file({static_cast<const uint8_t*>(bytes), static_cast<size_t>(status.st_size)});
  size_t scanned = 0;
  file.for_each_executable_segment([&](Code segment, uint64_t /*offset*/) {
    file.for_each_text(segment, [&](Code text) {
      scanned += text.bytes.size();
      Scan scan(decoder, file, text);
      scan.for_each_candidate(kAllAddresses, [&](Scan::Finding finding) {
        std::printf("%s %zx %s\n", word_for(scan, finding), finding.address, path);
      });
    });
  });
  munmap(bytes, status.st_size);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (file.is_loadable()) std::printf("scanned %zu %.2f %s\n", scanned, time.count(), path);
}

}  // namespace

int main(int argc, char** argv) {
  for (const char* path : std::span(argv + 1, argc - 1)) list(Decoder::get(), path);
}
