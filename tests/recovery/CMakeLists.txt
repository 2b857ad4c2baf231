tutti_test(recovery_test membership_test.cpp partition_test.cpp shrink_test.cpp)
target_link_libraries(recovery_test PRIVATE tutti_test_support)
tutti_test_across_hosts(recovery_test Membership.* Partition.* ShrinkOnOneHost.*)
