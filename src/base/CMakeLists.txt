target_sources(tutti_objects PRIVATE
  address.cpp arena.cpp arena_fork.cpp arena_view.cpp cores.cpp crypto.cpp descriptor.cpp
  directory.cpp encoding.cpp error.cpp file.cpp mapping.cpp settings.cpp stream_socket.cpp thread.cpp
  tls_wire.cpp unix_socket.cpp)
target_link_libraries(tutti_objects PRIVATE OpenSSL::SSL)

# The C library has iconv, but where GNU's own is installed too, as by conda, its header asks for it.
find_library(TUTTI_ICONV iconv)
if(TUTTI_ICONV)
  target_link_libraries(tutti_objects PRIVATE ${TUTTI_ICONV})
endif()
