target_sources(tutti_objects PRIVATE
  calls/agreement.cpp calls/builtin_programs.cpp calls/call.cpp calls/collective_runner.cpp
  calls/driver.cpp calls/first_launch.cpp calls/kernel_runner.cpp calls/plain_call.cpp
  calls/planner.cpp calls/program_cache.cpp calls/single_copy.cpp
  communicator.cpp
  cuda/device_calls.cpp cuda/gpu_topology.cpp cuda/hierarchical_route.cpp cuda/host_route.cpp
  cuda/kernel_route.cpp cuda/plans.cpp cuda/proxy.cpp cuda/reports.cpp cuda/resources.cpp
  cuda/watcher.cpp
  health/hang_diagnosis.cpp health/health.cpp
  membership/grow.cpp membership/membership.cpp membership/shrink.cpp membership/subgroup_check.cpp
  membership/tuning_agreement.cpp
  messages/matcher.cpp messages/receiver.cpp messages/ring.cpp messages/sender.cpp
  recorder/device_recorder.cpp recorder/history.cpp recorder/recorder.cpp recorder/trace_file.cpp
  recorder/trace_format.cpp recorder/tracer.cpp
  windows/access_runner.cpp windows/user_window.cpp)
