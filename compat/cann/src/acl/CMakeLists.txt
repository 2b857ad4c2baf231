target_sources(tutti_cann PRIVATE
  acl.cpp callbacks.cpp capture.cpp copies.cpp device.cpp event.cpp ipc.cpp launches.cpp memory.cpp
  profiling.cpp races.cpp stream.cpp virtual_memory.cpp)
