target_sources(tutti_objects PRIVATE
  builder.cpp part_reader.cpp program.cpp recording.cpp scanner.cpp text_reader.cpp text_writer.cpp
  validate.cpp)
