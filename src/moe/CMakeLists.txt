target_sources(tutti_objects PRIVATE gather.cpp routed_call.cpp routing.cpp samples.cpp schedule.cpp)
