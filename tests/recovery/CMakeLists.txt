tutti_test(recovery_test blame_test.cpp grow_test.cpp membership_test.cpp partition_test.cpp
           regions_test.cpp scale_test.cpp shrink_test.cpp)
target_link_libraries(recovery_test PRIVATE tutti_test_support)
tutti_test_across_hosts(recovery_test Membership.* Partition.* ShrinkOnOneHost.* RegionsOnOneHost.* RemoteAccesses.*
                        Scale.* CongestedLink.*)

tutti_test(soak_test soak_test.cpp)
target_link_libraries(soak_test PRIVATE tutti_test_support)
if(test_ucx)
  target_compile_definitions(soak_test PRIVATE TEST_UCX)
endif()

# A program of its own, since it replaces operator new and pthread_create.
tutti_test(limits_test limits_test.cpp link_shortage_test.cpp rationing.cpp)
target_link_libraries(limits_test PRIVATE tutti_test_support)
