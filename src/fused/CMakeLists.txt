target_sources(tutti_objects PRIVATE
  gauges.cpp matmul.cpp matrix_library.cpp overlap.cpp pipeline.cpp product.cpp scratch.cpp
  tiled_call.cpp tiling.cpp
  quantised.cpp quantised_blocks.cpp quantised_input.cpp quantised_pipeline.cpp)
target_link_libraries(tutti_objects PUBLIC ${CMAKE_DL_LIBS})
