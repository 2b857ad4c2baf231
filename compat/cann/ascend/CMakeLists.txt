# A folder in the shape of Ascend's toolkit, for projects whose build files expect one. It holds
# only relative links, so the installed tree can be moved.
set(stage ${CMAKE_CURRENT_BINARY_DIR}/links)
set(toolkit tutti/ascend)
file(REMOVE_RECURSE ${stage})
file(MAKE_DIRECTORY ${stage}/include ${stage}/lib64)

# tutti_toolkit_link(<path in the toolkit> <full path of the installed file>)
function(tutti_toolkit_link link target)
  cmake_path(GET link PARENT_PATH folder)
  file(RELATIVE_PATH relative ${CMAKE_INSTALL_FULL_DATADIR}/${toolkit}/${folder} ${target})
  file(CREATE_LINK ${relative} ${stage}/${link} SYMBOLIC)
endfunction()

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH cann)
file(GLOB headers RELATIVE ${cann}/include CONFIGURE_DEPENDS ${cann}/include/*)
foreach(header ${headers})
  tutti_toolkit_link(include/${header} ${CMAKE_INSTALL_FULL_INCLUDEDIR}/tutti-cann/${header})
endforeach()
tutti_toolkit_link(include/tutti ${CMAKE_INSTALL_FULL_INCLUDEDIR}/tutti)

set(so so.${PROJECT_VERSION_MAJOR})
foreach(name ascendcl atb hccl hcomm lcal)
  tutti_toolkit_link(lib64/lib${name}.so ${CMAKE_INSTALL_FULL_LIBDIR}/libtutti-cann.${so})
endforeach()
# A program records the library's own name, and each library looks for the next beside the link by
# which it was found.
foreach(file libtutti-cann.${so} libtutti.${so} libtutti.so)
  tutti_toolkit_link(lib64/${file} ${CMAKE_INSTALL_FULL_LIBDIR}/${file})
endforeach()
file(CREATE_LINK lib64 ${stage}/lib SYMBOLIC)

install(DIRECTORY ${stage}/ DESTINATION ${CMAKE_INSTALL_DATADIR}/${toolkit})
install(FILES set_env.sh DESTINATION ${CMAKE_INSTALL_DATADIR}/${toolkit})
