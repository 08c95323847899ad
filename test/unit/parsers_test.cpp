// Settings as people type them, and the kernel's files.
#include "base/error.hpp"
#include "config/settings.hpp"
#include "notify/maps/mapping.hpp"
#include "support/support.hpp"

namespace pindown::detail {
namespace {

TEST(Settings, SizesMayBeTypedInManyWays) {
  for (const char* text :
       {"512M", "512m", "512MB", "512 MiB", " 512mib\r\n", "0.5G", "536870912", "524288k"}) {
    EXPECT_EQ(parse_limit("X", text, Unit::bytes), 512U << 20) << text;
  }
  EXPECT_EQ(parse_limit("X", "Unlimited ", Unit::count), PINDOWN_UNLIMITED);
  EXPECT_EQ(parse_limit("X", "Inf", Unit::bytes), PINDOWN_UNLIMITED);
  EXPECT_EQ(parse_limit("X", "1e9", Unit::bytes), 1'000'000'000U);
  EXPECT_EQ(parse_limit("X", "1.5E3", Unit::count), 1500U);
  EXPECT_EQ(parse_limit("X", "12.5 %", Unit::bytes, 800), 100U);
  EXPECT_EQ(parse_monitor("X", "Off"), PINDOWN_MONITOR_NONE);
  EXPECT_EQ(parse_limit("X", "AUTO", Unit::count), PINDOWN_AUTO);
  EXPECT_EQ(parse_monitor("X", " Strict"), PINDOWN_MONITOR_STRICT);
  EXPECT_TRUE(parse_switch("X", "YES"));
}

TEST(Settings, AmbiguousOrImpossibleSizesAreRefused) {
  for (const char* text :
       {"0", "-1", "1.000", "1,000", "1e", "0x10", "G", "5 5", "12Q", "nan", "99999999P", "50%"}) {
    EXPECT_THROW(parse_limit("X", text, Unit::bytes), Error) << text;
  }
  EXPECT_THROW(parse_limit("X", "101%", Unit::bytes, 800), Error);
  EXPECT_THROW(parse_limit("X", "5MB", Unit::count), Error);
  EXPECT_THROW(parse_limit("X", std::string(1 << 20, '1'), Unit::bytes), Error);
}

TEST(Settings, OptionsComeBeforeTheEnvironment) {
  test::in_child([] {
    setenv("PINDOWN_MAX_BYTES", "2GiB", 1);
    setenv("PINDOWN_MAX_REGIONS", "7", 1);
    setenv("PINDOWN_MONITOR", " ", 1);
    const pindown_options options{sizeof(options), 0, 0, 0, 9, 0, 0, 0};
    EXPECT_EQ(read_settings(&options).max_bytes, 2ULL << 30);
    EXPECT_EQ(read_settings(&options).max_regions, 9U);
    EXPECT_EQ(read_settings(&options).monitor, PINDOWN_MONITOR_AUTO);
  });
}

TEST(MapsFile, TellsTheKindsOfMappingApart) {
  using enum Backing;
  for (const auto& [rest, backing] : std::initializer_list<std::pair<const char*, Backing>>{
           {"rw-p 00000000 00:00 0 ", anonymous},
           {"rw-p 00000000 00:00 0       [heap]", anonymous},
           {"rw-p 00000000 00:0f 77      /anon_hugepage (deleted)", anonymous},
           {"rw-p 00001000 fe:00 12      /opt/my app/lib.so", private_file},
           {"rw-s 00000000 00:01 5       /memfd:x (deleted)", shared},
           {"rw-s 00000000 00:01 5       /dev/shm/segment", shared},
           {"rw-s 00000000 00:01 0       /SYSV00000000 (deleted)", segment},
           {"rw-s 00000000 00:05 9       /dev/nvidia0", special},
           {"---p 00000000 00:00 0 ", anonymous},
           {"r--p 00000000 00:00 0       [vvar]", special}}) {
    const Mapping mapping = parse_maps_line(std::string("1000-3000 ") + rest).value_or(Mapping{});
    EXPECT_EQ(mapping.range, (Range{0x1000, 0x3000})) << rest;
    EXPECT_EQ(mapping.backing, backing) << rest;
  }
  for (const char* line : {"", "1000", "3000-1000 rw-p 0 00:00 0", "1000-2000 rw-p"})
    EXPECT_FALSE(parse_maps_line(line));
}

}  // namespace
}  // namespace pindown::detail
