target_sources(tutti_objects PRIVATE basics.cpp calls.cpp check.cpp communicators.cpp fused.cpp graphs.cpp programs.cpp recording.cpp streams.cpp tables.cpp)
target_sources(tutti_objects PRIVATE quantised.cpp recorder.cpp)
set_source_files_properties(basics.cpp TARGET_DIRECTORY tutti_objects
  PROPERTIES COMPILE_DEFINITIONS TUTTI_VERSION="${PROJECT_VERSION}")
target_sources(tutti_objects PRIVATE launches.cpp)
target_sources(tutti_objects PRIVATE cuda.cpp)
