set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(TUTTI_SANITIZE)
  add_compile_options(-fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()
# The same checks as calls: GCC compiles them a third faster than inline ones.
if(TUTTI_SANITIZE MATCHES "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(--param=asan-instrumentation-with-call-threshold=0)
endif()

# Each release of a compiler brings new warnings, which must not stop a user's build.
set(werror ${TUTTI_WERROR})
if(werror STREQUAL "AUTO" AND NOT "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" MATCHES "^GNU 12\\.2")
  set(werror OFF)
endif()

# Our own targets link this privately; downloaded dependencies keep their own flags.
add_library(tutti_warnings INTERFACE)
target_compile_options(tutti_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  # Our fences order atomics only, so ThreadSanitizer need not model them.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>
  # GCC 12 reports impossible overlaps inside std::string.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  # It takes the files of a unity build for headers.
  $<$<AND:$<CXX_COMPILER_ID:GNU>,$<COMPILE_LANGUAGE:CXX>>:-Wno-subobject-linkage>
  # Clang blames us for what libstdc++ 12 uses inside its stable sort. GCC still checks our own uses.
  $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
  $<$<BOOL:${werror}>:-Werror>)

# tutti_public_library(<target> <version script>)
function(tutti_public_library target script)
  cmake_path(ABSOLUTE_PATH script)
  # Fork and exit handlers and queued tasks point into the library, so it must stay loaded.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--version-script=${script})
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${script})
endfunction()
