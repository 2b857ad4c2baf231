target_sources(tutti_cann PRIVATE
  comm_operations.cpp control_operations.cpp graph_operation.cpp linear_parallel.cpp membership.cpp
  operation.cpp tensors.cpp)
