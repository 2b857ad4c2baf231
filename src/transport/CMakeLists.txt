target_sources(tutti_objects PRIVATE
  ballot.cpp fabric.cpp keyed_region.cpp memory_region.cpp recorder_state.cpp wire_makers.cpp
  net/child_flows.cpp net/control_plane.cpp net/gossip.cpp net/link.cpp net/net_channel.cpp
  net/network.cpp net/news_relay.cpp net/one_sided.cpp net/report.cpp net/rma_queue.cpp
  net/transfers.cpp
  shm/host.cpp shm/owner_copy.cpp shm/process_reader.cpp shm/shm_channel.cpp)

# Only the headers: the library is loaded when a job asks for it.
find_path(TUTTI_UCX_HEADERS ucp/api/ucp.h DOC "Where UCX's headers are; without them it is left out")
if(TUTTI_UCX_HEADERS)
  target_sources(tutti_objects PRIVATE
    ucx/context.cpp ucx/library.cpp ucx/messages.cpp ucx/registration.cpp ucx/ucx_rma.cpp
    ucx/ucx_wire.cpp ucx/worker.cpp)
  target_include_directories(tutti_objects SYSTEM PRIVATE ${TUTTI_UCX_HEADERS})
  target_link_libraries(tutti_objects PUBLIC ${CMAKE_DL_LIBS})
  set_source_files_properties(wire_makers.cpp TARGET_DIRECTORY tutti_objects
                              PROPERTIES COMPILE_DEFINITIONS TUTTI_HAS_UCX)
endif()
