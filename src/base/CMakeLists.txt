target_sources(tutti_objects PRIVATE
  address.cpp arena.cpp arena_fork.cpp arena_view.cpp cores.cpp descriptor.cpp directory.cpp
  encoding.cpp error.cpp file.cpp mapping.cpp settings.cpp stream_socket.cpp thread.cpp
  unix_socket.cpp)
