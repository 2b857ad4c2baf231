target_sources(tutti_objects PRIVATE accesses.cpp across_hosts.cpp engine.cpp executable.cpp copy_pool.cpp mover.cpp remote_accesses.cpp traffic.cpp)
