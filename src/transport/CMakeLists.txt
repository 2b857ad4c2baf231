target_sources(tutti_objects PRIVATE shm/host.cpp shm/shm_channel.cpp)
