// libFuzzer's entry for the ELF reader and the scan.
#include "notify/scan/scan.hpp"

#include <cstdlib>

using namespace pindown::detail;

namespace {

// A hook is written only within the text, and a site's own place is a system call.
void check(const Site& site, Code text) {
  const auto is_inside = [&](Site::Place place) {
    return place.length == 0 || text.range().contains(site.range_of(place));
  };
  if (!std::ranges::all_of(site.run, is_inside) || !std::ranges::all_of(site.filler, is_inside) ||
      !std::ranges::all_of(site.neighbours, is_inside) ||
      Decoder::get().decode(text.from(site.address)).flow != Instruction::Flow::system_call)
    std::abort();
}

void scan_text(const ElfFile& file, Code text) {
  Scan scan(Decoder::get(), file, text);
  scan.for_each_candidate(kAllAddresses, [&](Scan::Finding finding) {
    if (finding.verdict == Scan::Verdict::needs_hook) check(scan.site(finding.address), text);
    Scan::may_be_a_call(Decoder::get(), text, finding.address);
  });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const ElfFile file({data, size});
  if (!file.is_loadable()) scan_text(file, {0x1000, {data, size}});
  file.for_each_executable_segment([&](Code segment, uint64_t /*offset*/) {
    file.for_each_text(segment, [&](Code text) { scan_text(file, text); });
  });
  return 0;
}
