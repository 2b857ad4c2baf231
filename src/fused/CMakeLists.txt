target_sources(tutti_objects PRIVATE
  measured_costs.cpp matmul.cpp matrix_library.cpp pipeline.cpp tiled_collective.cpp product.cpp scratch.cpp
  tiled_call.cpp tiling.cpp
  quantised.cpp quantised_blocks.cpp quantised_input.cpp quantised_steps.cpp)
target_link_libraries(tutti_objects PUBLIC ${CMAKE_DL_LIBS})
