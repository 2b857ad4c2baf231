file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
tutti_test(api_test ${sources})
target_link_libraries(api_test PRIVATE tutti_test_support rapidcheck)
tutti_test_across_hosts(api_test *Launcher* SetUp.* Settings.* Container.* Spawning.* Alloc.*
                        Resources.AWindow* Resources.AreAll* *MostRanks* *ThirtyTwoBits*)

if(CMAKE_CROSSCOMPILING_EMULATOR)
  # The most ranks would be 128 emulators, which can exhaust the machine's memory.
  add_test(NAME collectives_test COMMAND api_test --gtest_brief=1
           --gtest_filter=EveryAlgorithm.*:EveryMode.*:Messages.*:Batch.*:Requests.*-*MostRanks*)
endif()
