# The wheel, which only scikit-build-core builds. Paths are relative to the `tutti` package.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS native/arrays/module.cpp)
target_link_libraries(_core PRIVATE tutti::tutti tutti_warnings)

# DT_RPATH, unlike DT_RUNPATH, also serves the bundled libraries' own dependencies.
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(tutti tutti_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
foreach(target _core tutti tutti_cli)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
# A wheel cannot hold symbolic links, so the file gets the name by which it is loaded.
set_property(TARGET tutti PROPERTY VERSION)

install(TARGETS _core DESTINATION .)
install(TARGETS tutti LIBRARY DESTINATION lib NAMELINK_SKIP)
install(TARGETS tutti_cli DESTINATION bin)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tutti DESTINATION include)
install(DIRECTORY native DESTINATION . PATTERN arrays EXCLUDE)
install(FILES tutti.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
install(CODE "
  set(library [[$<TARGET_FILE:tutti>]])
  set(command [[$<TARGET_FILE:tutti_cli>]])
  include([[${CMAKE_CURRENT_SOURCE_DIR}/Bundle.cmake]])")
