# A module file, for Environment Modules and Lmod. It finds the installed tree from its own place.
if(CMAKE_INSTALL_PREFIX MATCHES "^/usr/?$")
  return()  # which is on every path already
endif()
set(folder ${CMAKE_INSTALL_DATAROOTDIR}/modulefiles/pindown)
file(RELATIVE_PATH module_to_prefix ${CMAKE_INSTALL_FULL_DATAROOTDIR}/modulefiles/pindown ${CMAKE_INSTALL_PREFIX})
configure_file(modulefile.in ${PROJECT_VERSION} @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${PROJECT_VERSION} DESTINATION ${folder} COMPONENT tools)
