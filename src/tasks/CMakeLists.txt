target_sources(tutti_objects PRIVATE
  crew.cpp dot.cpp event.cpp graph.cpp graph_launch.cpp plan.cpp slab.cpp stream.cpp task.cpp
  work.cpp)
