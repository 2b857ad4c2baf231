target_sources(tutti_cann PRIVATE
  host.cpp instance.cpp language.cpp recorder.cpp replay.cpp)
