target_sources(tutti_objects PRIVATE engine.cpp)
