# The library's parts, which the command line and the tests also link directly.
add_library(tutti_objects OBJECT)
target_include_directories(tutti_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(tutti_objects PUBLIC fmt::fmt hwy::hwy Threads::Threads PRIVATE tutti_warnings)

foreach(layer base bootstrap topology kernels context program transport algorithms check engine cuda comm tasks fused moe api)
  add_subdirectory(${layer})
endforeach()

add_library(tutti SHARED)
add_library(tutti::tutti ALIAS tutti)
target_link_libraries(tutti PRIVATE tutti_objects)
target_include_directories(tutti INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
tutti_public_library(tutti api/exports.map)
