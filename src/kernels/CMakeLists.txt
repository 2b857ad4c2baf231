target_sources(tutti_objects PRIVATE reduce.cpp reduce_scalar.cpp)

# A fused multiply-add rounds once, so targets that have one would differ from those that do not.
set_source_files_properties(reduce.cpp TARGET_DIRECTORY tutti_objects
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
