# Kbuild and DKMS both want one flat folder of sources, and Kbuild builds in it.
set(sources Kbuild file.c internal.h quota.c watch.c ${PROJECT_SOURCE_DIR}/include/pindown/device.h)

file(GLOB installed /lib/modules/*/build/Makefile /usr/src/kernels/*/Makefile)
list(TRANSFORM installed REPLACE "/Makefile$" "")
list(SORT installed COMPARE NATURAL)
list(POP_BACK installed newest)
set(PINDOWN_KERNEL_HEADERS "" CACHE PATH "The kernel to build the module for (default: the newest whose headers are installed)")
if(PINDOWN_KERNEL_HEADERS)
  set(newest ${PINDOWN_KERNEL_HEADERS})
endif()

set(folder ${PROJECT_BINARY_DIR}/module)
add_custom_target(module_sources
  COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${sources} ${folder}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
if(newest)
  add_custom_target(module COMMAND make -s -C ${newest} M=${folder} modules
    COMMENT "Building module/pindown.ko for ${newest}" VERBATIM)
  add_dependencies(module module_sources)
else()
  add_custom_target(module
    COMMAND ${CMAKE_COMMAND} -E echo "No kernel headers: install them or set PINDOWN_KERNEL_HEADERS, then run cmake again"
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
endif()

configure_file(dkms.conf.in dkms.conf @ONLY)
install(FILES ${sources} ${CMAKE_CURRENT_BINARY_DIR}/dkms.conf DESTINATION src/pindown-${PROJECT_VERSION} COMPONENT dkms)
install(FILES 60-pindown.rules DESTINATION lib/udev/rules.d COMPONENT dkms)
