target_sources(tutti_objects PRIVATE quantise.cpp reduce.cpp reduce_scalar.cpp widen.cpp)

# A fused multiply-add rounds once, so targets that have one would differ from those that do not.
set_source_files_properties(quantise.cpp reduce.cpp TARGET_DIRECTORY tutti_objects
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# Instrumenting every target, and the scope of every vector temporary, takes minutes.
if(TUTTI_SANITIZE)
  set_property(SOURCE quantise.cpp reduce.cpp TARGET_DIRECTORY tutti_objects APPEND PROPERTY
               COMPILE_OPTIONS -DTUTTI_FEW_SIMD_TARGETS -fno-sanitize-address-use-after-scope)
endif()
