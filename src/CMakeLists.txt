# The library's parts, which the command line and the tests also link directly.
add_library(tutti_objects OBJECT)
target_include_directories(tutti_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(tutti_objects PUBLIC fmt::fmt hwy::hwy Threads::Threads PRIVATE tutti_warnings)

foreach(layer base kernels)
  add_subdirectory(${layer})
endforeach()
