// The ways to find a mapping agree with the kernel's list of them.
#include "notify/maps/mappings.hpp"

#include <fstream>

#include "support/support.hpp"

namespace pindown::detail {
namespace {

using test::kPage;
using test::kReadWrite;
using test::Pages;

std::vector<Mapping> listed_mappings() {
  std::vector<Mapping> mappings;
  std::ifstream list("/proc/self/maps");
  for (std::string line; std::getline(list, line);) {
    if (!line.ends_with("[vsyscall]") && !line.ends_with("[heap]"))  // the heap may grow meanwhile
      mappings.push_back(parse_maps_line(line).value_or(Mapping()));
  }
  return mappings;
}

void expect_each_mapping_to_be_found() {
  const int file = memfd_create("data", 0);
  const std::array<Pages, 5> kinds{Pages(1), Pages(12'345), Pages(3, PROT_READ),
                                   Pages(2, kReadWrite, MAP_SHARED | MAP_ANONYMOUS),
                                   Pages(2, kReadWrite, MAP_SHARED, file)};
  mlock(kinds[0].at(), kPage);
  munmap(kinds[1].at(100), kPage);
  Mappings mappings;
  EXPECT_FALSE(mappings.covering(pages_of(kinds[1].at(100), 1)));

  for (const Mapping& listed : listed_mappings()) {
    const Range last_page = pages_of(listed.range.end - 1, 1);
    for (const Range likely : {listed.range, last_page, Range{last_page.begin, last_page.end + kPage}}) {
      const Mapping found = mappings.covering(likely).value_or(Mapping());
      EXPECT_EQ(found.range, listed.range) << listed.range.pointer();
      EXPECT_EQ(found.backing, listed.backing) << listed.range.pointer();
    }
  }
  EXPECT_EQ(test::count_mappings(kinds[1].all()), 2U) << "a search has changed a mapping";
}

TEST(MappingsPart, FindsEachMappingAsThisKernelAllows) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's mappings keep changing";
  test::in_child(expect_each_mapping_to_be_found);
}

TEST(MappingsPart, FindsEachMappingWithoutQueries) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's mappings keep changing";
  test::in_child([] {
    test::forbid_mapping_queries();
    expect_each_mapping_to_be_found();
  });
}

}  // namespace
}  // namespace pindown::detail
