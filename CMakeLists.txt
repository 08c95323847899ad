cmake_minimum_required(VERSION 3.20...3.25)
project(pindown VERSION 0.3.0 LANGUAGES C CXX
  DESCRIPTION "A registration cache for RDMA and MPI whose hits are never stale")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" PROJECT_IS_TOP_LEVEL)  # as from CMake 3.21

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(man)
  add_subdirectory(packaging)
  include(packaging/Debian.cmake)
endif()

if(with_tools)
  option(BUILD_TESTING "Build the tests, examples and benchmarks" ON)
  option(PINDOWN_EXAMPLES "Build the examples even without the tests" OFF)
  if(BUILD_TESTING OR PINDOWN_EXAMPLES)
    add_subdirectory(examples)
  endif()
  if(BUILD_TESTING AND NOT uring_FOUND)
    message(STATUS "pindown: leaving out the tests and the benchmarks, which need liburing")
  elseif(BUILD_TESTING)
    enable_testing()
    add_subdirectory(test)
    add_subdirectory(bench)
  endif()
endif()
