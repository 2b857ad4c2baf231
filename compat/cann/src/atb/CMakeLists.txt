target_sources(tutti_cann PRIVATE
  comm_operations.cpp context.cpp control_operations.cpp elements.cpp elewise_operation.cpp
  graph_operation.cpp graph_op_builder.cpp linear_operations.cpp membership.cpp operation.cpp
  operation_calls.cpp tensors.cpp)
