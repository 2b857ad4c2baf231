target_sources(tutti_objects PRIVATE job_key.cpp launcher.cpp meeting.cpp process.cpp slurm.cpp)
