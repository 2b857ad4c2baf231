# What the subcommands do, apart from their flags. The tests link this too.
add_library(tutti_cli_parts STATIC
  bench/case.cpp bench/pattern.cpp bench/report.cpp bench/sweep.cpp
  check/builtins.cpp check/gpu.cpp check/layout.cpp
  inspect/print.cpp inspect/processes.cpp inspect/segment.cpp inspect/survey.cpp inspect/verdict.cpp
  launch/job.cpp launch/labeller.cpp launch/placement.cpp launch/process.cpp launch/topology.cpp
  show/model.cpp show/svg.cpp show/timeline.cpp
  table/table.cpp
  text/text.cpp
  trace/clocks.cpp trace/merge.cpp trace/perfetto.cpp trace/straggler.cpp
  tune/search.cpp tune/stopwatch.cpp tune/tuner.cpp)
target_include_directories(tutti_cli_parts PUBLIC .)
target_link_libraries(tutti_cli_parts
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE tutti_objects hwloc::hwloc tutti_warnings)

add_executable(tutti_cli
  commands/bench.cpp commands/build_torch.cpp commands/check.cpp commands/flags.cpp
  commands/info.cpp commands/inspect.cpp commands/main.cpp commands/run.cpp commands/show.cpp
  commands/table.cpp commands/trace.cpp commands/tune.cpp)
set_target_properties(tutti_cli PROPERTIES OUTPUT_NAME tutti)
target_link_libraries(tutti_cli PRIVATE tutti_cli_parts tutti_objects CLI11::CLI11 tutti_warnings)

# Flags are slow to optimise, and run once.
target_compile_options(tutti_cli PRIVATE -O0)
