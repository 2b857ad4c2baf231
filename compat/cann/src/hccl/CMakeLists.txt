target_sources(tutti_cann PRIVATE
  call.cpp comm_options.cpp communicator.cpp hccl_calls.cpp hccl_comm.cpp quantisation.cpp
  table.cpp
  registrations.cpp)
