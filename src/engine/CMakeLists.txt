target_sources(tutti_objects PRIVATE accesses.cpp engine.cpp)
