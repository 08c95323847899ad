# Everything here lives in a private folder beside libpindown.so, and stays loaded once it is. With a shorter last
# entry in the search path, Valgrind would report the loader's reading of it.
function(add_plugin name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE ..)
  target_link_options(${name} PRIVATE LINKER:-z,nodelete
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/plugin/exports.map)
  carry_libstdcxx(${name})
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${plugin_dir} INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../pindown"
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  install(TARGETS ${name} DESTINATION ${plugin_dir} COMPONENT tools)
endfunction()

set(record_sources record/identity.c record/record_file.c)
add_compile_definitions(_GNU_SOURCE)

# The preloaded library must load in any container, and must not bring a library ahead of the program's own
# choice. So it names only libc and libdl, and no version of their symbols.
add_plugin(pindown-preload preload/allocator.c preload/attach.c preload/bare_record.c preload/entries.c
  preload/launch.c preload/plugins.c preload/symbols.c ${record_sources})
file(RELATIVE_PATH plugins_to_bin ${CMAKE_INSTALL_FULL_LIBDIR}/pindown ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(pindown-preload PRIVATE PINDOWN_PLUGINS_TO_COMMAND="${plugins_to_bin}/pindown"
  PINDOWN_VERSION="${PROJECT_VERSION}")
target_compile_options(pindown-preload PRIVATE -O2 -fno-builtin -fno-plt -fno-sanitize=all -Wp,-U_FORTIFY_SOURCE)
target_link_options(pindown-preload PRIVATE -nostdlib LINKER:-z,undefs LINKER:--no-as-needed)
target_link_libraries(pindown-preload PRIVATE gcc)
set_target_properties(pindown-preload PROPERTIES INSTALL_RPATH "")
foreach(name c.so.6 dl.so.2)
  add_library(empty_${name} MODULE preload/empty.c)
  target_compile_options(empty_${name} PRIVATE -fno-sanitize=all)
  target_link_options(empty_${name} PRIVATE -nostdlib LINKER:-soname,lib${name})
  set_target_properties(empty_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_options(pindown-preload PRIVATE $<TARGET_FILE:empty_${name}>)
  add_dependencies(pindown-preload empty_${name})
endforeach()

add_plugin(pindown-job job/chores.cpp job/foreign_call.cpp job/foreign_monitor.cpp job/job.cpp job/place.cpp
  job/profile.cpp job/record.cpp job/report.cpp ${record_sources})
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
    ucx/library.cpp ucx/site_settings.cpp)
  target_include_directories(uct_pindown SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})
  target_link_libraries(uct_pindown PRIVATE pindown-job)
else()
  message(STATUS "pindown: leaving out the UCX plugin, as UCX was not found")
endif()

if(fabric_FOUND)
  add_plugin(pindown-fabric fabric/entries.cpp fabric/imported_monitor.cpp fabric/library.cpp
    fabric/timed_verbs.cpp ../base/exit_watch.cpp ../base/thread.cpp ../base/thread_list.cpp)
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
