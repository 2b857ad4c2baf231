target_sources(tutti_objects PRIVATE builder.cpp program.cpp recording.cpp validate.cpp)
