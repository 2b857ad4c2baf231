target_sources(tutti_objects PRIVATE
  fabric.cpp recorder_state.cpp memory_region.cpp wire_makers.cpp
  ballot.cpp net/news_relay.cpp net/report.cpp
  net/child_flows.cpp net/control_plane.cpp net/gossip.cpp net/link.cpp net/net_channel.cpp net/network.cpp net/one_sided.cpp
  net/transfers.cpp
  shm/host.cpp shm/owner_copy.cpp shm/process_reader.cpp shm/shm_channel.cpp)

# Only the headers: the library is loaded when a job asks for it.
find_path(TUTTI_UCX_HEADERS ucp/api/ucp.h DOC "Where UCX's headers are; without them it is left out")
if(TUTTI_UCX_HEADERS)
  target_sources(tutti_objects PRIVATE ucx/library.cpp ucx/ucx_wire.cpp ucx/worker.cpp)
  target_include_directories(tutti_objects SYSTEM PRIVATE ${TUTTI_UCX_HEADERS})
  target_link_libraries(tutti_objects PUBLIC ${CMAKE_DL_LIBS})
  set_source_files_properties(wire_makers.cpp TARGET_DIRECTORY tutti_objects
                              PROPERTIES COMPILE_DEFINITIONS TUTTI_HAS_UCX)
endif()
