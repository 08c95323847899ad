add_executable(pindown_tool
  bench.cpp check.cpp check_mpi.cpp environment.cpp info.cpp launch.cpp main.cpp output.cpp process_stats.cpp
  shell.cpp stat.cpp system.cpp top.cpp)
target_link_libraries(pindown_tool PRIVATE pindown pindown_check CLI11::CLI11 nlohmann_json::nlohmann_json pindown_boost
  ${CMAKE_DL_LIBS})
# Its speed does not matter, and its libraries compile slowly.
target_compile_options(pindown_tool PRIVATE -O0)
set_source_files_properties(bench.cpp PROPERTIES COMPILE_OPTIONS -O2)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(pindown_tool PRIVATE PINDOWN_BIN_TO_PLUGINS="${bin_to_lib}/pindown")
set_target_properties(pindown_tool PROPERTIES OUTPUT_NAME pindown
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR} INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
carry_libstdcxx(pindown_tool)
install(TARGETS pindown_tool COMPONENT tools)

# `pindown check --mpi` builds this with the site's own compiler.
configure_file(../check/mpi_check.c ${PROJECT_BINARY_DIR}/${plugin_dir}/mpi_check.c COPYONLY)
install(FILES ../check/mpi_check.c DESTINATION ${plugin_dir} COMPONENT tools)

if(ucx_FOUND)
  add_plugin(pindown-check-ucx ../check/ucx_subject.cpp)
  target_link_libraries(pindown-check-ucx PRIVATE pindown pindown_loopback PkgConfig::ucx)
endif()
