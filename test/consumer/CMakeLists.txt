# A project in C alone, which takes pindown from a repository if one is given, and else finds it installed.
cmake_minimum_required(VERSION 3.20)
project(consumer C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(pindown GIT_REPOSITORY ${REPOSITORY} GIT_TAG HEAD)
  FetchContent_MakeAvailable(pindown)
else()
  find_package(pindown 0.1 REQUIRED)
endif()

add_executable(old_program old_program.c)
target_link_libraries(old_program PRIVATE pindown::pindown)
