install(FILES pindown.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT tools)
install(FILES pindown.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7 COMPONENT tools)

find_package(Python3 3.6 QUIET)
if(NOT Python3_FOUND)
  message(STATUS "pindown: leaving out the manual pages of the C calls, as Python was not found")
  return()
endif()
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/pindown/*.h)
list(FILTER headers EXCLUDE REGEX "/inline.h$")
file(GLOB programs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.c*)
add_custom_command(OUTPUT man3/pindown_acquire.3
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/from_headers.py man3 ${headers}
  DEPENDS from_headers.py examples.c ${headers} ${programs} VERBATIM)
add_custom_target(manual ALL DEPENDS man3/pindown_acquire.3)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/man3 TYPE MAN COMPONENT dev)
