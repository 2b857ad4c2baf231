target_sources(tutti_objects PRIVATE
  handshake.cpp job_key.cpp launcher.cpp line.cpp meeting.cpp noticeboard_hydra.cpp
  noticeboard_pmix.cpp process.cpp rank_table.cpp rank_table_forms.cpp rank_table_json.cpp
  rendezvous.cpp roster.cpp slurm.cpp table_group.cpp ticket.cpp venue.cpp)
target_link_libraries(tutti_objects PRIVATE
  sodium::sodium nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
