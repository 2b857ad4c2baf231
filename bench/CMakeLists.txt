set(TUTTI_BENCH_MPI "" CACHE STRING "NAME=PREFIX of each MPI to race; each gives the targets race_NAME and window_race_NAME")

# Benchmarks link the shared library, as a user's program does.
add_library(bench_common INTERFACE)
target_include_directories(bench_common INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_common INTERFACE tutti::tutti fmt::fmt tutti_warnings)

if(TARGET tutti_cuda)
  add_executable(cuda_race cuda_race.cpp)
  target_include_directories(cuda_race SYSTEM PRIVATE ${TUTTI_CUDA_INCLUDE})
  target_link_libraries(cuda_race PRIVATE bench_common ${TUTTI_CUDART} Threads::Threads
                                          ${CMAKE_DL_LIBS} rt)
  add_dependencies(cuda_race tutti_cuda)
endif()

add_executable(alloc_cost alloc_cost.cpp)
target_link_libraries(alloc_cost PRIVATE bench_common)

add_executable(footprint footprint.cpp)
target_link_libraries(footprint PRIVATE bench_common)

add_executable(fused_race fused_race.cpp)
target_link_libraries(fused_race PRIVATE bench_common)

add_executable(hccl_cost hccl_cost.cpp)
target_link_libraries(hccl_cost PRIVATE bench_common tutti::cann)

add_executable(quantised_race quantised_race.cpp)
target_link_libraries(quantised_race PRIVATE bench_common)

# It links the library's parts, to set the fast path beside a copy that records nothing.
add_executable(recorder_cost recorder_cost.cpp)
target_include_directories(recorder_cost PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(recorder_cost PRIVATE tutti_objects tutti_warnings)
foreach(way with without)
  add_library(${way}_recorder OBJECT recorder_path.cpp)
  target_compile_definitions(${way}_recorder PRIVATE TUTTI_BENCH_PATH=${way}_recorder)
  target_link_libraries(${way}_recorder PRIVATE tutti_objects tutti_warnings)
  target_link_libraries(recorder_cost PRIVATE ${way}_recorder)
endforeach()
target_compile_definitions(without_recorder PRIVATE TUTTI_BENCH_WITHOUT_RECORDER)

add_executable(task_costs task_costs.cpp)
target_link_libraries(task_costs PRIVATE bench_common Threads::Threads)

add_library(contestants OBJECT contestant.cpp tutti_contestant.cpp)
target_link_libraries(contestants PUBLIC bench_common)

add_executable(link_race link_race.cpp)
target_link_libraries(link_race PRIVATE contestants)

add_executable(encryption_race encryption_race.cpp)
target_link_libraries(encryption_race PRIVATE contestants)

add_executable(copies copies.cpp)
target_link_libraries(copies PRIVATE contestants)

add_executable(reduce_loops reduce_loops.cpp)
target_link_libraries(reduce_loops PRIVATE tutti_objects tutti_warnings)

if(NOT TUTTI_BENCH_MPI)
  return()
endif()

add_library(race_common OBJECT ccu_contestant.cpp distance.cpp race_options.cpp
                               ${PROJECT_SOURCE_DIR}/src/kernels/copy.cpp)
target_link_libraries(race_common PUBLIC bench_common tutti::cann hwy::hwy PRIVATE CLI11::CLI11)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/kernels/copy.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(floor_contestant.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
set_source_files_properties(race_options.cpp PROPERTIES COMPILE_OPTIONS -O0)

# FindMPI holds one MPI per build, so ask each one's compiler wrapper for its flags.
foreach(entry ${TUTTI_BENCH_MPI})
  if(NOT entry MATCHES "^([a-z0-9_]+)=(.+)$")
    message(FATAL_ERROR "TUTTI_BENCH_MPI: \"${entry}\" is not NAME=PREFIX")
  endif()
  set(race race_${CMAKE_MATCH_1})
  set(prefix ${CMAKE_MATCH_2})
  execute_process(COMMAND ${CMAKE_COMMAND} -E env I_MPI_ROOT=${prefix} ${prefix}/bin/mpicc -show
                  OUTPUT_VARIABLE shown RESULT_VARIABLE failed)
  if(failed)
    message(WARNING "No ${race}: cannot run ${prefix}/bin/mpicc")
    continue()
  endif()
  separate_arguments(includes UNIX_COMMAND "${shown}")
  set(link_flags ${includes})
  list(FILTER includes INCLUDE REGEX "^-I")
  list(TRANSFORM includes REPLACE "^-I" "")
  list(FILTER link_flags INCLUDE REGEX "^-(L|l|Wl,|pthread)")
  list(FILTER link_flags EXCLUDE REGEX "fort$")
  list(JOIN link_flags " " link_flags)

  add_executable(${race} race.cpp mpi_contestant.cpp floor_contestant.cpp)
  target_link_libraries(${race} PRIVATE race_common contestants)
  add_executable(window_${race} window_race.cpp)
  foreach(target ${race} window_${race})
    target_include_directories(${target} SYSTEM PRIVATE ${includes})
    target_compile_definitions(${target} PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
    target_link_libraries(${target} PRIVATE bench_common "${link_flags}")
    set_target_properties(${target} PROPERTIES BUILD_RPATH ${prefix}/lib)
  endforeach()
endforeach()
