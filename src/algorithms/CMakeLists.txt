target_sources(tutti_objects PRIVATE
  catalog.cpp direct.cpp direct_shared.cpp doubling.cpp host_tree.cpp lockstep.cpp one_shot.cpp pipeline.cpp
  placement.cpp selection.cpp tree.cpp tuning.cpp tuning_text.cpp two_shot.cpp zero_copy.cpp)
