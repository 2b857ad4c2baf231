# The CANN interfaces. They see Tutti only through its public header and its shared library.
add_library(tutti_cann SHARED src/boundary.cpp)
foreach(interface acl atb ccu ge hccl lcal abi)
  add_subdirectory(src/${interface})
endforeach()
target_include_directories(tutti_cann PRIVATE src)
add_library(tutti::cann ALIAS tutti_cann)

# Names such as <hccl.h> and <comm_args.h> get a folder of their own, so that they shadow nothing.
set(cann_includedir ${CMAKE_INSTALL_INCLUDEDIR}/tutti-cann)
target_include_directories(tutti_cann PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${cann_includedir}>)
target_link_libraries(tutti_cann PUBLIC tutti PRIVATE fmt::fmt Threads::Threads tutti_warnings)
tutti_public_library(tutti_cann exports.map)
set_target_properties(tutti_cann PROPERTIES OUTPUT_NAME tutti-cann EXPORT_NAME cann
                                            INSTALL_RPATH $ORIGIN)

install(TARGETS tutti_cann EXPORT tutti-targets)
install(DIRECTORY include/ DESTINATION ${cann_includedir})
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tutti-cann.pc.in tutti-cann.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tutti-cann.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
add_subdirectory(ascend)
