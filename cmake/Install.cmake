# The library, its headers, and the files by which other builds find them. No path is absolute.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pindown)
install(TARGETS pindown EXPORT pindown
  LIBRARY COMPONENT library NAMELINK_COMPONENT dev
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/pindown TYPE INCLUDE COMPONENT dev)
install(EXPORT pindown NAMESPACE pindown:: FILE pindownConfig.cmake DESTINATION ${package_dir} COMPONENT dev)
write_basic_package_version_file(pindownConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/pindownConfigVersion.cmake DESTINATION ${package_dir} COMPONENT dev)

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/pindown.pc.in pindown.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pindown.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)

install(FILES LICENSE README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC COMPONENT tools)
install(DIRECTORY docs TYPE DOC COMPONENT tools)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/libpindown0 RENAME copyright COMPONENT library)
install(DIRECTORY examples/ src/loopback DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT dev
  PATTERN CMakeLists.txt EXCLUDE)
