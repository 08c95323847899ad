# How this project's own targets compile. Nothing here reaches a parent project.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "pindown needs GCC 11 or later, and this is ${CMAKE_CXX_COMPILER_VERSION}. "
    "Set CC and CXX to a newer one, and use an empty build folder.")
endif()

set(PINDOWN_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow)
# GCC 12 takes the joining of two strings for an overlapping copy.
add_compile_options($<$<AND:$<CXX_COMPILER_ID:GNU>,$<VERSION_LESS:$<CXX_COMPILER_VERSION>,13>>:-Wno-restrict>)
if(PINDOWN_SANITIZE)
  add_compile_options(-fsanitize=${PINDOWN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # Under a sanitizer, GCC takes an empty std::optional for a use of its value.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${PINDOWN_SANITIZE})
  if(PINDOWN_SANITIZE STREQUAL thread)
    add_compile_definitions(PINDOWN_THREAD_SANITIZER)
  endif()
endif()

# A job may bring an older libstdc++ of its own, so what we install carries a private copy of what it uses.
# A sanitizer must see the program's own `new`.
option(PINDOWN_STATIC_LIBSTDCXX "Link libstdc++ into the library, the plugins and the command" ON)
function(carry_libstdcxx target)
  if(PINDOWN_STATIC_LIBSTDCXX AND NOT PINDOWN_SANITIZE)
    target_link_options(${target} PRIVATE $<$<LINK_LANGUAGE:CXX>:-static-libstdc++> LINKER:--exclude-libs,ALL
      LINKER:--gc-sections)
  endif()
endfunction()

# The build tree has the layout of an installed one, so the command finds its files in both.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(plugin_dir ${CMAKE_INSTALL_LIBDIR}/pindown)
