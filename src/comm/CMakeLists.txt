target_sources(tutti_objects PRIVATE membership.cpp shrink.cpp subgroup_check.cpp)
target_sources(tutti_objects PRIVATE
  agreement.cpp builtin_programs.cpp call.cpp census.cpp collective_runner.cpp communicator.cpp driver.cpp
  first_launch.cpp health.cpp history.cpp kernel_runner.cpp planner.cpp
  plain_call.cpp program_shelf.cpp)
target_sources(tutti_objects PRIVATE single_copy.cpp tuning_agreement.cpp)
target_sources(tutti_objects PRIVATE
  messages/matcher.cpp messages/receiver.cpp messages/ring.cpp messages/sender.cpp)
target_sources(tutti_objects PRIVATE recorder.cpp trace_file.cpp trace_format.cpp tracer.cpp)
target_sources(tutti_objects PRIVATE
  cuda/device_calls.cpp cuda/host_route.cpp cuda/kernel_route.cpp cuda/plans.cpp cuda/proxy.cpp
  cuda/reports.cpp cuda/resources.cpp cuda/site.cpp cuda/watcher.cpp)
