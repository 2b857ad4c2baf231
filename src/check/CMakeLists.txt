target_sources(tutti_objects PRIVATE
  budget.cpp check.cpp conversions.cpp data.cpp deadlock.cpp excerpt.cpp journal.cpp
  kernel_checker.cpp launches.cpp machine.cpp names.cpp network.cpp partials.cpp registers.cpp
  result.cpp scenario.cpp shadow.cpp signals.cpp stall.cpp tallies.cpp terms.cpp trace.cpp
  transfers.cpp)
