target_sources(tutti_objects PRIVATE
  agreement.cpp call.cpp collective_runner.cpp communicator.cpp driver.cpp first_launch.cpp health.cpp history.cpp kernel_runner.cpp program_shelf.cpp
  matcher.cpp)
