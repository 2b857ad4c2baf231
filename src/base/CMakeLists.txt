target_sources(tutti_objects PRIVATE
  arena.cpp cores.cpp descriptor.cpp directory.cpp error.cpp file.cpp mapping.cpp settings.cpp thread.cpp unix_socket.cpp)
