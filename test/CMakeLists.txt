find_package(GTest QUIET)
pkg_check_modules(seccomp QUIET IMPORTED_TARGET libseccomp)
if(NOT GTest_FOUND OR NOT seccomp_FOUND)
  message(STATUS "pindown: leaving out the tests, which need GoogleTest and libseccomp")
  return()
endif()
include(GoogleTest)

# Tests need no speed, and compile in half the time.
add_compile_options(-O0)
add_link_options(-fno-lto)
if(PINDOWN_SANITIZE)
  add_compile_definitions(SANITIZED=true)
else()
  add_compile_definitions(SANITIZED=false)
endif()

add_library(test_support OBJECT support/support.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC pindown_check GTest::gtest PkgConfig::seccomp)

add_executable(unit_tests unit/budget_test.cpp unit/cache_parts_test.cpp unit/dispatcher_test.cpp
  unit/mappings_test.cpp unit/model_test.cpp unit/parsers_test.cpp unit/scan_test.cpp unit/structures_test.cpp)
target_link_libraries(unit_tests PRIVATE test_support pindown_objects)

add_executable(api_tests api/backend_test.cpp api/calls_test.cpp api/domains_test.cpp api/gpu_test.cpp api/settings_test.cpp
  api/budget_test.cpp api/costs_test.cpp api/descriptors_test.cpp
  api/device_test.cpp api/differential_test.cpp api/errors_test.cpp api/eviction_test.cpp api/merging_test.cpp
  api/fork_test.cpp api/freshness_test.cpp
  api/doubt_test.cpp api/hooks_test.cpp api/invisibility_test.cpp api/mappings_test.cpp api/monitor_test.cpp api/regions_test.cpp api/restricted_test.cpp
  api/shared_budget_test.cpp api/shared_memory_test.cpp
  api/signals_test.cpp api/space_test.cpp api/stale_test.cpp api/threads_test.cpp
  api/uring_test.cpp api/verbs_test.cpp api/idle_pins_test.cpp api/pressure_test.cpp api/references_test.cpp)
target_link_libraries(api_tests PRIVATE test_support pindown)

foreach(program unit_tests api_tests)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endforeach()

find_program(GO go)
function(add_go_program name)
  if(GO AND NOT CMAKE_CROSSCOMPILING)
    add_custom_command(OUTPUT ${name} DEPENDS programs/${name}.go
      COMMAND ${CMAKE_COMMAND} -E env GOCACHE=${CMAKE_CURRENT_BINARY_DIR}/go
        ${GO} build -o ${name} ${CMAKE_CURRENT_SOURCE_DIR}/programs/${name}.go)
    add_custom_target(go_${name} ALL DEPENDS ${name})
  endif()
endfunction()
add_go_program(growing_heap)

if(TARGET ompi_headers AND ucx_FOUND)
  add_go_program(mpi_batches)
  add_executable(plugin_tests programs/plugin_test.cpp support/failing_new.cpp)
  target_link_libraries(plugin_tests PRIVATE test_support pindown ompi_headers PkgConfig::ompi PkgConfig::ucx)
endif()

if(ucx_FOUND AND ucx_VERSION VERSION_LESS 1.17)
  add_executable(guard_tests programs/guard_test.cpp)
  target_link_libraries(guard_tests PRIVATE test_support pindown PkgConfig::ucx)
endif()
if(TARGET conda_ucx)
  add_executable(newest_guard_tests programs/guard_test.cpp)
  target_compile_definitions(newest_guard_tests PRIVATE NEWEST_UCX)
  target_link_libraries(newest_guard_tests PRIVATE test_support pindown conda_ucx
    -Wl,${PINDOWN_CONDA_UCX}/lib/libuct.so,${PINDOWN_CONDA_UCX}/lib/libucm.so)
endif()
if(fabric_FOUND)
  add_executable(import_tests programs/import_test.cpp ../src/plugin/fabric/imported_monitor.cpp ../src/base/exit_watch.cpp
    ../src/base/thread.cpp ../src/base/thread_list.cpp)
  target_link_libraries(import_tests PRIVATE test_support pindown-job)
  gtest_discover_tests(import_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()

# UCX's CUDA module also needs a libnvidia-ml.
foreach(name cuda nvidia-ml)
  add_library(stand_in_${name} SHARED programs/stand_in_cuda.c)
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cuda)
endforeach()

# The same memory, behind AMD's and Intel's calls.
foreach(name hsa-runtime64 ze_loader)
  add_library(stand_in_${name} SHARED programs/stand_in_cuda.c programs/stand_in_other_gpus.c)
  target_link_options(stand_in_${name} PRIVATE LINKER:-Bsymbolic)
endforeach()
add_library(stand_in_amdhip64 SHARED programs/stand_in_hip.c)
target_link_libraries(stand_in_amdhip64 PRIVATE stand_in_hsa-runtime64)
foreach(name hsa-runtime64 ze_loader amdhip64)
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/gpus)
endforeach()
target_compile_definitions(test_support PUBLIC TEST_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

# Code with system calls in awkward places, and with some that cannot be hooked.
foreach(name odd_sites hopeless_sites)
  add_library(${name} MODULE programs/${name}.c)
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
add_dependencies(unit_tests odd_sites hopeless_sites)
add_dependencies(api_tests odd_sites hopeless_sites stand_in_cuda stand_in_amdhip64 stand_in_ze_loader)

# What the tests in system/ and guest/ run.
if(PINDOWN_SANITIZE)
  return()
endif()
if(TARGET pindown-preload)
  # Linked ahead of libc, the preloaded library has the place that `pindown run` gives it.
  add_executable(recycle_tests programs/recycle_test.cpp)
  target_compile_options(recycle_tests PRIVATE -fno-builtin)
  target_link_libraries(recycle_tests PRIVATE test_support pindown pindown-preload)
  gtest_discover_tests(recycle_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()
add_executable(temporaries programs/temporaries.c)
target_link_libraries(temporaries PRIVATE pindown)
add_executable(changed_buffer programs/changed_buffer.c)
target_link_libraries(changed_buffer PRIVATE pindown pindown_uring)
add_executable(plain_verbs programs/plain_verbs.c)
target_link_libraries(plain_verbs PRIVATE PkgConfig::verbs)
foreach(name fault_victim forbid late_load lifetime page_changer trace_calls)
  add_executable(${name} programs/${name}.c)
  target_link_libraries(${name} PRIVATE pindown_loopback ${CMAKE_DL_LIBS})
endforeach()
foreach(name count_registrations datagrams_only future_ucx old_kernel rival_hooks stand_in_dmabuf start_monitor
    waiting_constructor)
  add_library(${name} MODULE programs/${name}.c)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
target_link_libraries(fault_victim PRIVATE pindown)
target_link_libraries(lifetime PRIVATE pindown)
set_target_properties(lifetime PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(rival_hooks PRIVATE pindown)
target_link_libraries(start_monitor PRIVATE pindown)
add_executable(list_sites programs/list_sites.cpp)
target_link_libraries(list_sites PRIVATE pindown_objects)
target_link_libraries(stand_in_dmabuf PRIVATE PkgConfig::verbs)
target_link_libraries(forbid PRIVATE PkgConfig::seccomp)

if(TARGET ompi_headers AND ucx_FOUND)
  add_executable(mpi_staleness programs/mpi_staleness.c)
  target_link_libraries(mpi_staleness PRIVATE PkgConfig::ompi Threads::Threads)
  add_executable(mpi_temporaries programs/mpi_temporaries.c)
  target_link_libraries(mpi_temporaries PRIVATE PkgConfig::ompi)
  add_executable(mpi_check ../src/tool/check/mpi_check.c)
  target_link_libraries(mpi_check PRIVATE PkgConfig::ompi)
  set_target_properties(mpi_check PROPERTIES ENABLE_EXPORTS ON)
  add_executable(spawner programs/spawner.c)
  target_link_libraries(spawner PRIVATE PkgConfig::ompi)
  add_executable(ucp_user programs/ucp_user.c)
  foreach(name ucp_linked ucp_by_name)
    add_library(${name} MODULE programs/ucp_user.c)
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
  target_compile_definitions(ucp_by_name PRIVATE BY_NAME)
  target_link_libraries(ucp_linked PRIVATE PkgConfig::ucx)
  target_link_libraries(ucp_user PRIVATE PkgConfig::ucx)
  add_executable(failing_endpoint programs/failing_endpoint.c)
  target_link_libraries(failing_endpoint PRIVATE PkgConfig::ucx)
endif()
if(fabric_FOUND)
  foreach(name fabric_domains open_fabric)
    add_executable(${name} programs/${name}.c)
    target_link_libraries(${name} PRIVATE ${fabric_LINK_LIBRARIES})
  endforeach()
endif()
# MVAPICH and Intel MPI have the same binary interface, and LD_LIBRARY_PATH chooses among the three.
if(EXISTS "${PINDOWN_CONDA_MPICH}/include/mpi.h")
  add_executable(mpi_check_mpich ../src/tool/check/mpi_check.c)
  target_compile_options(mpi_check_mpich PRIVATE -idirafter ${PINDOWN_CONDA_MPICH}/include)
  target_link_libraries(mpi_check_mpich PRIVATE -Wl,${PINDOWN_CONDA_MPICH}/lib/libmpi.so,--allow-shlib-undefined)
  set_target_properties(mpi_check_mpich PROPERTIES ENABLE_EXPORTS ON)
endif()
