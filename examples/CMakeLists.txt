foreach(source stale.cpp rdma_write.cpp fixed_buffers.c watch_memory.c event_loop.cpp hypervisor.cpp
    multi_rail.cpp)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE pindown pindown_loopback)
endforeach()
