# Everything here lives in a private folder beside libpindown.so, and stays loaded once it is.
function(add_plugin name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE ..)
  target_link_options(${name} PRIVATE LINKER:-z,nodelete
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/plugin/exports.map)
  carry_libstdcxx(${name})
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${plugin_dir} INSTALL_RPATH "$ORIGIN;$ORIGIN/.."
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  install(TARGETS ${name} DESTINATION ${plugin_dir} COMPONENT tools)
endfunction()

add_plugin(pindown-preload allocator.c preload.c)
set_source_files_properties(allocator.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-builtin;-fno-plt;-fno-sanitize=all")
target_link_libraries(pindown-preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

set(own_threads ../base/exit_watch.cpp ../base/thread.cpp ../base/thread_list.cpp)
add_plugin(pindown-job job/foreign_monitor.cpp job/imports.cpp job/job.cpp job/place.cpp job/record.cpp
  job/report.cpp ${own_threads})
target_include_directories(pindown-job SYSTEM PUBLIC ${verbs_INCLUDE_DIRS})
target_link_libraries(pindown-job PUBLIC pindown pindown_boost Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)
if(pmix_FOUND)
  target_compile_definitions(pindown-job PRIVATE PINDOWN_HAS_PMIX)
  target_include_directories(pindown-job SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})
else()
  message(STATUS "pindown: leaving out PMIx, which was not found")
endif()

if(verbs_FOUND)
  target_sources(pindown-job PRIVATE job/verbs_cache.cpp)
  add_plugin(pindown-verbs verbs.cpp)
  target_link_libraries(pindown-verbs PRIVATE pindown-job)
endif()

if(ucx_FOUND)
  add_plugin(uct_pindown ucx/component.cpp ucx/domain.cpp ucx/entries.cpp ucx/guard.cpp ucx/guard_trial.cpp
    ucx/library.cpp)
  target_include_directories(uct_pindown SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})
  target_link_libraries(uct_pindown PRIVATE pindown-job)
else()
  message(STATUS "pindown: leaving out the UCX plugin, as UCX was not found")
endif()

if(fabric_FOUND)
  add_plugin(pindown-fabric fabric/entries.cpp fabric/imported_monitor.cpp ${own_threads})
  target_include_directories(pindown-fabric SYSTEM PRIVATE ${fabric_INCLUDE_DIRS})
  target_link_libraries(pindown-fabric PRIVATE pindown-job)
else()
  message(STATUS "pindown: leaving out the libfabric plugin, as libfabric's headers were not found")
endif()

if(TARGET ompi_headers)
  add_plugin(mca_rcache_pindown ompi/component.cpp ompi/module.cpp)
  set_target_properties(mca_rcache_pindown PROPERTIES PREFIX "")
  target_compile_definitions(mca_rcache_pindown PRIVATE PINDOWN_MAJOR=${PROJECT_VERSION_MAJOR}
    PINDOWN_MINOR=${PROJECT_VERSION_MINOR} PINDOWN_PATCH=${PROJECT_VERSION_PATCH})
  # Open MPI's macro for a component's version sets only the first fields.
  target_compile_options(mca_rcache_pindown PRIVATE -Wno-missing-field-initializers)
  target_link_libraries(mca_rcache_pindown PRIVATE pindown-job ompi_headers)
else()
  message(STATUS "pindown: leaving out the Open MPI component, as Open MPI's development headers are missing or incomplete")
endif()
