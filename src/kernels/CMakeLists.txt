target_sources(tutti_objects PRIVATE combine.cpp convert.cpp copy.cpp quantise.cpp reduce.cpp reduce_scalar.cpp widen.cpp)

# A fused multiply-add rounds once, so targets that have one would differ from those that do not.
set_source_files_properties(quantise.cpp reduce.cpp TARGET_DIRECTORY tutti_objects
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# Highway includes each of these again for every target. Unoptimised, they are too slow to test with.
set_property(SOURCE copy.cpp quantise.cpp reduce.cpp widen.cpp TARGET_DIRECTORY tutti_objects APPEND PROPERTY
             COMPILE_OPTIONS $<$<CONFIG:Debug>:-O1> $<$<CONFIG:Debug>:-DTUTTI_FEW_SIMD_TARGETS>)

# Instrumenting the scope of every vector temporary takes minutes.
if(TUTTI_SANITIZE)
  set_property(SOURCE quantise.cpp reduce.cpp TARGET_DIRECTORY tutti_objects APPEND PROPERTY
               COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()
