target_sources(tutti_objects PRIVATE
  catalog.cpp one_shot.cpp pipeline.cpp selection.cpp two_shot.cpp zero_copy.cpp)
