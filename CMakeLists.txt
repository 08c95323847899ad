cmake_minimum_required(VERSION 3.25)
project(pindown VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "A registration cache for RDMA and MPI whose hits are never stale")

include(GNUInstallDirs)
include(cmake/Settings.cmake)

find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(verbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing>=2.2)

if(PROJECT_IS_TOP_LEVEL)
  find_package(CLI11 2.1 CONFIG REQUIRED)
  find_package(nlohmann_json 3.9 CONFIG REQUIRED)
  include(cmake/Stacks.cmake)
endif()

add_subdirectory(src)
include(cmake/Install.cmake)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(man)
  include(packaging/Debian.cmake)

  option(BUILD_TESTING "Build the tests, examples and benchmarks" ON)
  option(PINDOWN_EXAMPLES "Build the examples even without the tests" OFF)
  if(BUILD_TESTING OR PINDOWN_EXAMPLES)
    add_subdirectory(examples)
  endif()
  if(BUILD_TESTING)
    enable_testing()
    add_subdirectory(test)
    add_subdirectory(bench)
  endif()
endif()
