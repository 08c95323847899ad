add_executable(pindown_tool
  advice.cpp bench.cpp call_sites.cpp check.cpp check_mpi.cpp check_quick.cpp environment.cpp figures.cpp findings.cpp
  info.cpp job.cpp job_text.cpp launch.cpp main.cpp moment.cpp node_processes.cpp output.cpp process_stats.cpp shell.cpp
  stat.cpp stats_files.cpp system.cpp top.cpp ../plugin/record/identity.c ../plugin/record/record_file.c)
target_link_libraries(pindown_tool PRIVATE pindown pindown_check CLI11::CLI11 nlohmann_json::nlohmann_json pindown_boost
  ${CMAKE_DL_LIBS})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(pindown_tool PRIVATE _GNU_SOURCE PINDOWN_BIN_TO_PLUGINS="${bin_to_lib}/pindown")
set_target_properties(pindown_tool PROPERTIES OUTPUT_NAME pindown
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR} INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
carry_libstdcxx(pindown_tool)
install(TARGETS pindown_tool COMPONENT tools)

# `pindown check --mpi` builds this with the site's own compiler.
configure_file(check/mpi_check.c ${PROJECT_BINARY_DIR}/${plugin_dir}/mpi_check.c COPYONLY)
install(FILES check/mpi_check.c DESTINATION ${plugin_dir} COMPONENT tools)

if(ucx_FOUND)
  add_plugin(pindown-check-ucx check/ucx_subject.cpp)
  target_link_libraries(pindown-check-ucx PRIVATE pindown pindown_loopback PkgConfig::ucx)
endif()
