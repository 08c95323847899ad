# Unit tests link these objects; everything else links the shared library.
add_library(pindown_objects OBJECT
  api/cache_api.cpp
  api/monitor_api.cpp
  api/region_api.cpp
  api/space.cpp
  api/watch_list.cpp
  base/arena.cpp
  base/chores.cpp
  base/error.cpp
  base/exit_watch.cpp
  base/interval_tree.cpp
  base/range.cpp
  base/reservation.cpp
  base/system.cpp
  base/thread.cpp
  base/thread_list.cpp
  base/thread_word.cpp
  config/memory_gauge.cpp
  config/settings.cpp
  config/system_limits.cpp
  device/callers_dmabuf.cpp
  device/cuda.cpp
  device/gpu_drivers.cpp
  device/level_zero.cpp
  device/rocm.cpp
  notify/backstop/armed_memory.cpp
  notify/backstop/backstop.cpp
  notify/backstop/event_reader.cpp
  notify/backstop/split_remap.cpp
  notify/backstop/userfaultfd.cpp
  notify/dispatcher.cpp
  notify/hooks/call_origins.cpp
  notify/hooks/code_pages.cpp
  notify/hooks/hooked_calls.cpp
  notify/hooks/hooks.cpp
  notify/hooks/loaded_code.cpp
  notify/hooks/mapped_file.cpp
  notify/hooks/moving_calls.cpp
  notify/hooks/patcher.cpp
  notify/hooks/rings.cpp
  notify/interests.cpp
  notify/maps/mapping.cpp
  notify/maps/mapping_finder.cpp
  notify/maps/mappings.cpp
  notify/maps/page_map.cpp
  notify/module_subscription.cpp
  notify/process_monitor.cpp
  notify/range_set.cpp
  notify/scan/decoder.cpp
  notify/scan/elf_file.cpp
  notify/scan/listing.cpp
  notify/scan/scan.cpp
  notify/shared/second_mapping.cpp
  notify/shared/witnesses.cpp
  notify/subscribe.cpp
  notify/unseen_changes.cpp
  notify/user_subscription.cpp
  rcache/backend.cpp
  rcache/budget/automatic_limit.cpp
  rcache/budget/cache_budget.cpp
  rcache/budget/eviction_policy.cpp
  rcache/budget/evictor.cpp
  rcache/budget/process_budget.cpp
  rcache/cache.cpp
  rcache/device_regions.cpp
  rcache/domains.cpp
  rcache/lookup/lookup.cpp
  rcache/lookup/page_table.cpp
  rcache/lookup/reference_counts.cpp
  rcache/lookup/region_index.cpp
  rcache/merge.cpp
  rcache/pinner.cpp
  rcache/plain_references.cpp
  rcache/progress_thread.cpp
  rcache/region_pool.cpp
  rcache/registrar.cpp
  rcache/registry.cpp
  rcache/retirement.cpp
  recycle/block_pages.cpp
  recycle/parked_blocks.cpp
  recycle/recycler.cpp
  recycle/recycling.cpp)
if(uring_FOUND)
  target_sources(pindown_objects PRIVATE
    transport/buffer_table.cpp transport/unpin_backlog.cpp transport/unpin_marker.cpp transport/uring_api.cpp)
else()
  target_sources(pindown_objects PRIVATE transport/without_uring.cpp)
endif()
if(verbs_FOUND)
  target_sources(pindown_objects PRIVATE transport/verbs.cpp api/verbs_monitor.cpp)
  target_include_directories(pindown_objects SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})  # see base/verbs_library.hpp
else()
  target_sources(pindown_objects PRIVATE transport/without_verbs.cpp)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  set(machine_code notify/hooks/machine_code_${CMAKE_SYSTEM_PROCESSOR}.cpp)
  target_sources(pindown_objects PRIVATE notify/scan/decoder_${CMAKE_SYSTEM_PROCESSOR}.cpp ${machine_code})
  # Distributions build with link-time optimisation, which loses the symbols of top-level assembly.
  set_source_files_properties(${machine_code} PROPERTIES COMPILE_OPTIONS -fno-lto)
else()
  target_sources(pindown_objects PRIVATE notify/hooks/other_processors.cpp)
endif()
target_include_directories(pindown_objects PUBLIC . ../include)
target_compile_definitions(pindown_objects PRIVATE PINDOWN_VERSION="${PROJECT_VERSION}" PUBLIC PINDOWN_NO_INLINE)
target_compile_options(pindown_objects PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_libraries(pindown_objects
  PUBLIC pindown_boost pindown_capstone pindown_uring Threads::Threads ${CMAKE_DL_LIBS})

add_library(pindown SHARED)
add_library(pindown::pindown ALIAS pindown)
target_link_libraries(pindown PRIVATE pindown_objects)
target_include_directories(pindown PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# nodelete: hooks jump into the library for good. now: a hook must not enter the dynamic linker.
# separate-code: a constant among the code may look like a system call.
target_link_options(pindown PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libpindown.map LINKER:-z,nodelete LINKER:-z,now
  LINKER:-z,separate-code)
carry_libstdcxx(pindown)
set_target_properties(pindown PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libpindown.map)

# A miss passes through a dozen files, and takes a fifth less time if they are optimised as one.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT PINDOWN_SANITIZE)
  target_compile_options(pindown_objects PRIVATE -flto=auto -ffat-lto-objects $<$<NOT:$<CONFIG:Debug>>:-O3>
    -fno-tree-slp-vectorize)  # its wide loads of small structs would wait for their narrow stores
  target_link_options(pindown PRIVATE -flto=auto)
endif()

add_library(pindown_loopback INTERFACE)
target_include_directories(pindown_loopback INTERFACE . ../include)
target_link_libraries(pindown_loopback INTERFACE pindown_verbs pindown_uring Threads::Threads)

add_library(pindown_check STATIC EXCLUDE_FROM_ALL tool/check/gpu.cpp tool/check/memory.cpp tool/check/page_changes.cpp
  tool/check/trial.cpp)
target_link_libraries(pindown_check PUBLIC pindown_loopback ${CMAKE_DL_LIBS})
if(PINDOWN_SANITIZE STREQUAL thread)  # the program that has its runtime gets no hooks
  add_library(pindown_raw_calls SHARED tool/check/raw_calls.cpp)
  set_target_properties(pindown_raw_calls PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(pindown_raw_calls PUBLIC pindown_loopback)
  target_link_libraries(pindown_check PUBLIC pindown_raw_calls)
else()
  target_sources(pindown_check PRIVATE tool/check/raw_calls.cpp)
endif()

if(with_tools)
  add_subdirectory(plugin)
  add_subdirectory(tool)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(notify/module)
endif()
