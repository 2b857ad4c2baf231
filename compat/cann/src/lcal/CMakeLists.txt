target_sources(tutti_cann PRIVATE
  lcal.cpp lcal_rank.cpp lcoc.cpp product.cpp)
