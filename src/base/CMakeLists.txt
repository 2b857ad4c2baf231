target_sources(tutti_objects PRIVATE error.cpp)
