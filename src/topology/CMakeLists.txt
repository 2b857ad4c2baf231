target_sources(tutti_objects PRIVATE topology.cpp)
target_link_libraries(tutti_objects PRIVATE hwloc::hwloc)
