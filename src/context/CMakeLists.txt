target_sources(tutti_objects PRIVATE connection.cpp connection_manager.cpp context.cpp progress_pool.cpp)
