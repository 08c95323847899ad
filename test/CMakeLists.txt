find_package(GTest REQUIRED)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
include(GoogleTest)

# Tests need no speed, and compile in half the time.
add_compile_options(-O0)
add_compile_definitions(SANITIZED=$<BOOL:${PINDOWN_SANITIZE}>)

add_library(test_support OBJECT support/support.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC pindown_wire GTest::gtest PkgConfig::seccomp)

add_executable(unit_tests unit/model_test.cpp unit/parsers_test.cpp unit/structures_test.cpp)
target_link_libraries(unit_tests PRIVATE test_support pindown_objects)

add_executable(api_tests api/errors_test.cpp api/freshness_test.cpp api/mappings_test.cpp api/regions_test.cpp
  api/threads_test.cpp api/device_test.cpp api/monitor_test.cpp api/space_test.cpp api/verbs_test.cpp)
target_link_libraries(api_tests PRIVATE test_support pindown_check pindown)

foreach(program unit_tests api_tests)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endforeach()
