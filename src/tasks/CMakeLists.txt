target_sources(tutti_objects PRIVATE
  thread_pool.cpp dot.cpp event.cpp graph.cpp graph_launch.cpp graph_schedule.cpp slab.cpp stream.cpp task.cpp
  work.cpp
  launch/args_block.cpp launch/args_format.cpp launch/call_queue.cpp launch/description.cpp
  launch/description_bytes.cpp launch/functions.cpp launch/list_run.cpp launch/loader.cpp)
target_link_libraries(tutti_objects PUBLIC ${CMAKE_DL_LIBS})
