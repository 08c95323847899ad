# Unit tests link these objects; everything else links the shared library.
add_library(pindown_objects OBJECT
  base/arena.cpp
  base/error.cpp
  base/exit_watch.cpp
  base/range.cpp
  base/reservation.cpp
  base/system.cpp
  base/thread.cpp
  base/thread_list.cpp
  device/callers_dmabuf.cpp
  device/cuda.cpp
  device/gpu_drivers.cpp
  device/level_zero.cpp
  device/rocm.cpp
  notify/aio_poll.cpp
  notify/dispatcher.cpp
  notify/entry_patch.cpp
  notify/event_reader.cpp
  notify/file_source.cpp
  notify/found_file.cpp
  notify/hook_source.cpp
  notify/hooked_calls.cpp
  notify/hooks.cpp
  notify/inotify.cpp
  notify/libc_entries.cpp
  notify/mapped_files.cpp
  notify/mapping.cpp
  notify/mapping_finder.cpp
  notify/mappings.cpp
  notify/module_subscription.cpp
  notify/process_events.cpp
  notify/range_set.cpp
  notify/raw_discards.cpp
  notify/subscribe.cpp
  notify/syscall_entry.cpp
  notify/user_subscription.cpp
  notify/userfaultfd.cpp
  notify/userfaultfd_source.cpp
  notify/watched_mappings.cpp
  rcache/backend.cpp
  rcache/cache.cpp
  rcache/cache_api.cpp
  rcache/cache_budget.cpp
  rcache/device_regions.cpp
  rcache/domains.cpp
  rcache/eviction_policy.cpp
  rcache/evictor.cpp
  rcache/interval_tree.cpp
  rcache/lookup.cpp
  rcache/merge.cpp
  rcache/page_table.cpp
  rcache/process_budget.cpp
  rcache/progress_thread.cpp
  rcache/reference_counts.cpp
  rcache/region_api.cpp
  rcache/region_pool.cpp
  rcache/registrar.cpp
  rcache/registry.cpp
  rcache/retirement.cpp
  rcache/settings.cpp
  rcache/space.cpp
  rcache/system_limits.cpp
  watch/monitor_api.cpp
  watch/watch_list.cpp)
if(uring_FOUND)
  target_sources(pindown_objects PRIVATE
    transport/buffer_table.cpp transport/unpin_backlog.cpp transport/unpin_marker.cpp transport/uring_api.cpp)
else()
  target_sources(pindown_objects PRIVATE transport/without_uring.cpp)
endif()
if(verbs_FOUND)
  target_sources(pindown_objects PRIVATE transport/verbs.cpp watch/verbs_monitor.cpp)
  target_include_directories(pindown_objects SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})  # see base/verbs_library.hpp
else()
  target_sources(pindown_objects PRIVATE transport/without_verbs.cpp)
endif()
# Distributions build with link-time optimisation, which loses the symbols of top-level assembly.
set_source_files_properties(notify/syscall_entry.cpp PROPERTIES COMPILE_OPTIONS -fno-lto)
target_include_directories(pindown_objects PUBLIC . ../include)
target_compile_definitions(pindown_objects PRIVATE PINDOWN_VERSION="${PROJECT_VERSION}" PUBLIC PINDOWN_NO_INLINE)
target_compile_options(pindown_objects PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_libraries(pindown_objects
  PUBLIC pindown_boost pindown_uring Threads::Threads ${CMAKE_DL_LIBS})

add_library(pindown SHARED)
add_library(pindown::pindown ALIAS pindown)
target_link_libraries(pindown PRIVATE pindown_objects)
target_include_directories(pindown PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# nodelete: libc jumps into the library for good. now: a hook must not enter the dynamic linker.
target_link_options(pindown PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libpindown.map LINKER:-z,nodelete LINKER:-z,now)
carry_libstdcxx(pindown)
set_target_properties(pindown PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libpindown.map)

add_library(pindown_loopback INTERFACE)
target_include_directories(pindown_loopback INTERFACE . ../include)
target_link_libraries(pindown_loopback INTERFACE pindown_verbs pindown_uring Threads::Threads)

add_library(pindown_check STATIC EXCLUDE_FROM_ALL check/gpu.cpp check/memory.cpp check/page_changes.cpp check/trial.cpp)
target_link_libraries(pindown_check PUBLIC pindown_loopback ${CMAKE_DL_LIBS})

if(with_tools)
  add_subdirectory(plugin)
  add_subdirectory(tool)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(notify/module)
endif()
