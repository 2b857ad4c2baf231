target_sources(tutti_objects PRIVATE
  quantised.cpp quantised_blocks.cpp quantised_input.cpp quantised_pipeline.cpp)
