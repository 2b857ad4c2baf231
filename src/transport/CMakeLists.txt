target_sources(tutti_objects PRIVATE
  fabric.cpp wire_makers.cpp
  net/bulletin.cpp net/link.cpp net/net_channel.cpp net/network.cpp net/one_sided.cpp
  net/switchboard.cpp net/transfers.cpp
  shm/host.cpp shm/owner_copy.cpp shm/shm_channel.cpp)
