target_sources(tutti_objects PRIVATE builder.cpp)
