target_sources(tutti_objects PRIVATE
  admission.cpp key_file.cpp
  ancestry.cpp handshake.cpp job_key.cpp launcher.cpp bootstrap_socket.cpp local_bootstrap.cpp
  pmi_store_hydra.cpp process.cpp rank_info.cpp rank_table.cpp rank_table_forms.cpp
  rank_table_json.cpp rendezvous.cpp peer_table.cpp slurm.cpp table_group.cpp config.cpp root_address.cpp)
target_link_libraries(tutti_objects PRIVATE
  nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# Only the header is needed: the launcher's own library is loaded when a job asks for it.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(PMIX QUIET pmix)
endif()
find_path(TUTTI_PMIX_HEADERS pmix.h HINTS ${PMIX_INCLUDE_DIRS}
          DOC "Where PMIx's headers are; without them it is left out")
if(TUTTI_PMIX_HEADERS)
  target_sources(tutti_objects PRIVATE pmi_store_pmix.cpp pmix_helper.cpp)
  # A file with flags of its own is compiled apart, so the header's macros reach no other.
  set_source_files_properties(pmi_store_pmix.cpp TARGET_DIRECTORY tutti_objects
                              PROPERTIES COMPILE_OPTIONS "-isystem${TUTTI_PMIX_HEADERS}")
else()
  target_sources(tutti_objects PRIVATE pmi_store_no_pmix.cpp)
endif()
