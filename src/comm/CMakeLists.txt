target_sources(tutti_objects PRIVATE
  agreement.cpp call.cpp collective_runner.cpp communicator.cpp driver.cpp health.cpp history.cpp
  matcher.cpp)
