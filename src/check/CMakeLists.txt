target_sources(tutti_objects PRIVATE
  check.cpp data.cpp deadlock.cpp machine.cpp network.cpp partials.cpp registers.cpp result.cpp scenario.cpp shadow.cpp
  signals.cpp terms.cpp trace.cpp transfers.cpp
  budget.cpp excerpt.cpp journal.cpp kernel_checker.cpp launches.cpp names.cpp stall.cpp tallies.cpp)
