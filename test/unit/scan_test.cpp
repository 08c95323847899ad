// The scan's verdicts on files. The tests of the hooks run the same code.
#include "notify/scan/scan.hpp"

#include <fstream>
#include <map>

#include "support/support.hpp"

namespace pindown::detail {
namespace {

using Verdict = Scan::Verdict;

std::vector<uint8_t> contents_of(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::map<Verdict, int> count_verdicts(std::span<const uint8_t> bytes) {
  std::map<Verdict, int> counts;
  const ElfFile file(bytes);
  file.for_each_executable_segment([&](Code segment, uint64_t /*offset*/) {
    file.for_each_text(segment, [&](Code text) {
      Scan scan(Decoder::get(), file, text);
      scan.for_each_candidate(kAllAddresses, [&](Scan::Finding finding) { ++counts[finding.verdict]; });
    });
  });
  return counts;
}

TEST(ScanPart, TellsEachOddSiteFromItsLookAlikes) {
  using enum Scan::Verdict;
  const std::map<Verdict, int> expected =
      Decoder::kShortest == 1 ? std::map<Verdict, int>{{needs_hook, 9}, {harmless, 1}, {no_instruction, 6}}
                              : std::map<Verdict, int>{{needs_hook, 6}, {harmless, 1}};
  EXPECT_EQ(count_verdicts(contents_of(TEST_FOLDER "/libodd_sites.so")), expected);
  EXPECT_EQ(count_verdicts(contents_of(TEST_FOLDER "/libhopeless_sites.so"))[unproved], 1);
}

TEST(ScanPart, FileWithNoSectionsOrNoUnwindTableLosesNoSite) {
  std::vector<uint8_t> bytes = contents_of(TEST_FOLDER "/libodd_sites.so");
  const auto suspects = [&] {
    std::map<Verdict, int> counts = count_verdicts(bytes);
    return counts[Verdict::needs_hook] + counts[Verdict::unproved];
  };
  const int whole = suspects();
  auto& header = *reinterpret_cast<Elf64_Ehdr*>(bytes.data());
  header.e_shnum = 0;
  EXPECT_GE(suspects(), whole);
  for (Elf64_Phdr& segment :
       std::span(reinterpret_cast<Elf64_Phdr*>(&bytes[header.e_phoff]), header.e_phnum)) {
    if (segment.p_type == PT_GNU_EH_FRAME) segment.p_type = PT_NULL;
  }
  EXPECT_GE(suspects(), whole);
}

TEST(ScanPart, WhatIsNoProgramHasNoCode) {
  const std::vector<uint8_t> bytes = contents_of(TEST_FOLDER "/libodd_sites.so");
  EXPECT_FALSE(ElfFile(std::span(bytes).subspan(1)).is_loadable());
  EXPECT_FALSE(ElfFile({}).is_loadable());
  EXPECT_TRUE(count_verdicts(std::span(bytes).first(100)).empty());
}

}  // namespace
}  // namespace pindown::detail
