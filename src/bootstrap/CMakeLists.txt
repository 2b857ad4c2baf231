target_sources(tutti_objects PRIVATE job_key.cpp launcher.cpp meeting.cpp process.cpp slurm.cpp)
target_sources(tutti_objects PRIVATE rank_table.cpp rank_table_forms.cpp rank_table_json.cpp)
target_sources(tutti_objects PRIVATE noticeboard_hydra.cpp noticeboard_pmix.cpp)
target_sources(tutti_objects PRIVATE
  handshake.cpp line.cpp rendezvous.cpp roster.cpp ticket.cpp venue.cpp)
target_link_libraries(tutti_objects PRIVATE sodium::sodium nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
