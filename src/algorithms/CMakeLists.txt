target_sources(tutti_objects PRIVATE
  all_to_all.cpp catalog.cpp direct.cpp direct_shared.cpp doubling.cpp halving.cpp host_tree.cpp
  lockstep.cpp network_selection.cpp one_shot.cpp pipeline.cpp placement.cpp pushed.cpp rails.cpp
  routed.cpp selection.cpp tree.cpp tuning.cpp tuning_text.cpp two_shot.cpp zero_copy.cpp)
