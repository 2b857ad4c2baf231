target_sources(tutti_objects PRIVATE
  basics.cpp calls.cpp check.cpp communicators.cpp cuda.cpp fused.cpp graphs.cpp groups.cpp launches.cpp
  memory.cpp moe.cpp programs.cpp quantised.cpp recorder.cpp seal.cpp streams.cpp tables.cpp
  windows.cpp)
set_source_files_properties(basics.cpp TARGET_DIRECTORY tutti_objects
  PROPERTIES COMPILE_DEFINITIONS TUTTI_VERSION="${PROJECT_VERSION}")
