target_sources(tutti_objects PRIVATE shm/owner_copy.cpp shm/host.cpp shm/shm_channel.cpp)
