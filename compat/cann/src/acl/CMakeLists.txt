target_sources(tutti_cann PRIVATE
  acl.cpp device.cpp)
