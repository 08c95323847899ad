# What the library and the command build against. `with_tools` says whether the command and the plugins are built.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Only its headers are used, and older releases install no BoostConfig.cmake.
find_path(PINDOWN_BOOST_HEADERS boost/intrusive/list.hpp HINTS ${Boost_ROOT} ${BOOST_ROOT} ENV BOOST_ROOT
  PATH_SUFFIXES include DOC "The folder that has boost/")
if(NOT PINDOWN_BOOST_HEADERS)
  message(FATAL_ERROR "pindown needs the headers of Boost 1.66 or later: install them, or set PINDOWN_BOOST_HEADERS")
endif()
add_library(pindown_boost INTERFACE)
target_include_directories(pindown_boost SYSTEM INTERFACE ${PINDOWN_BOOST_HEADERS})

# Usage: optional_backend(NAME MODULE WHAT) makes the target pindown_NAME, which is empty without the module.
function(optional_backend name module what)
  string(TOUPPER ${name} upper)
  set(PINDOWN_${upper} AUTO CACHE STRING "Whether to build with ${module}: ON, OFF or AUTO")
  string(TOUPPER "${PINDOWN_${upper}}" choice)
  if(choice STREQUAL AUTO)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  elseif(PINDOWN_${upper})
    pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${module})
  endif()
  add_library(pindown_${name} INTERFACE)
  if(TARGET PkgConfig::${name} AND (choice STREQUAL AUTO OR PINDOWN_${upper}))
    target_link_libraries(pindown_${name} INTERFACE PkgConfig::${name})
  else()
    set(${name}_FOUND FALSE PARENT_SCOPE)
    target_compile_definitions(pindown_${name} INTERFACE PINDOWN_WITHOUT_${upper})
    message(STATUS "pindown: leaving out ${what}, for want of ${module}")
  endif()
endfunction()
optional_backend(uring liburing>=2.2 "the io_uring backend")
# That version came with rdma-core 35.
optional_backend(verbs libibverbs>=1.13 "the verbs backend, the command and the plugins")

set(with_tools FALSE)
if(PROJECT_IS_TOP_LEVEL AND verbs_FOUND)
  set(with_tools TRUE)
  find_package(CLI11 2.1 CONFIG QUIET)
  find_package(nlohmann_json 3.6 CONFIG QUIET)
  if(NOT CLI11_FOUND OR NOT nlohmann_json_FOUND)
    message(FATAL_ERROR "The pindown command needs the headers of CLI11 2.1 and of nlohmann/json 3.6, or later. "
      "Install them, or add their place to CMAKE_PREFIX_PATH. docs/install.md shows how to get them without root.")
  endif()
  include(cmake/Stacks.cmake)
endif()
