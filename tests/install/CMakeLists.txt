add_test(NAME install_test
         COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_SOURCE_DIR}
                 ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
set(environment CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} CMAKE=${CMAKE_COMMAND})
set_tests_properties(install_test PROPERTIES TIMEOUT 300 ENVIRONMENT "${environment}")
# toolkit_test.sh builds this. The target only tells clang-tidy where its headers are.
add_library(toolkit_client OBJECT EXCLUDE_FROM_ALL toolkit_client.c)
target_link_libraries(toolkit_client PRIVATE tutti::cann)

add_test(NAME headers_test
         COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/headers_test.sh ${PROJECT_SOURCE_DIR}/include
                 ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER})
foreach(library tutti tutti_cann)
  add_test(NAME ${library}_exports
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.sh ${CMAKE_NM} $<TARGET_FILE:${library}>
                   ${CMAKE_CURRENT_SOURCE_DIR}/${library}.symbols)
endforeach()
