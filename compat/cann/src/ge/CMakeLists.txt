target_sources(tutti_cann PRIVATE
  arg_desc_info.cpp kernel_launch_info.cpp tasks.cpp)
