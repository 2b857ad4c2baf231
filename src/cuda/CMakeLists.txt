target_sources(tutti_objects PRIVATE image.cpp rounds.cpp route.cpp runtime.cpp)

set(includes ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

if(TUTTI_BUILD_TESTS)
  add_library(tutti_cuda_simulator MODULE simulator/card.cpp simulator/simulator.cpp)
  target_include_directories(tutti_cuda_simulator PRIVATE ${includes})
  target_link_libraries(tutti_cuda_simulator PRIVATE Threads::Threads tutti_warnings)
  # The kernels are slow at -O0, and slow to compile at -O3. A fused multiply-add would change bits.
  target_compile_options(tutti_cuda_simulator PRIVATE -O1 -ffp-contract=off)
endif()

# The module for real devices. This target builds it if it can be built.
add_custom_target(tutti_modules)
set(by_default ON)
if(TUTTI_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(by_default OFF)
endif()
option(TUTTI_CUDA "Build the CUDA module, if there is an nvcc" ${by_default})
if(NOT TUTTI_CUDA)
  return()
endif()

# The first is where scripts/install-nvcc puts one.
find_program(TUTTI_NVCC nvcc PATH_SUFFIXES bin PATHS /usr/local/cuda
             HINTS ${PROJECT_SOURCE_DIR}/build/cuda/nvidia/cu13 ENV CUDA_HOME ENV CUDA_PATH)
if(TUTTI_NVCC)
  file(REAL_PATH ${TUTTI_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH bin)
  # conda keeps a toolkit's headers and libraries under the second.
  set(roots ${bin}/.. ${bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(TUTTI_CUDA_INCLUDE cudaTypedefs.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(TUTTI_CUDART libcudart_static.a HINTS ${roots} PATH_SUFFIXES lib64 lib)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner)
  string(REGEX MATCH "release ([0-9.]+)" _ "${banner}")
endif()
if(NOT TUTTI_NVCC OR NOT TUTTI_CUDA_INCLUDE OR NOT TUTTI_CUDART OR CMAKE_MATCH_1 VERSION_LESS 12.0)
  message(STATUS "There is no CUDA toolkit of 12.0 or later: building without the CUDA module")
  return()
endif()
set(by_default 80 90)
if(CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.8)
  list(APPEND by_default 100)
endif()
set(TUTTI_CUDA_ARCHITECTURES "${by_default}" CACHE STRING "Ascending; newer cards compile the last one's PTX")

# An nvcc refuses compilers and C libraries that are newer than itself.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.cu "#include <cmath>\n")
execute_process(COMMAND ${nvcc} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 --cuda probe.cu
                WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                RESULT_VARIABLE refused OUTPUT_VARIABLE reason ERROR_VARIABLE reason)
if(refused)
  message(WARNING "${nvcc} does not work with ${CMAKE_CXX_COMPILER}: building without the CUDA "
                  "module. For the module, name an older compiler in CXX.\n${reason}")
  return()
endif()

foreach(architecture ${TUTTI_CUDA_ARCHITECTURES})
  list(APPEND targets -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
list(GET TUTTI_CUDA_ARCHITECTURES -1 newest)
list(APPEND targets -gencode=arch=compute_${newest},code=compute_${newest})
list(TRANSFORM includes PREPEND -I OUTPUT_VARIABLE include_flags)

# One file does not repay making CUDA a language of the project. What ptxas says goes to a log.
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels)
add_custom_command(OUTPUT ${kernels}.o BYPRODUCTS ${kernels}.log
  COMMAND sh -c [["$@" 2> "$0" || { cat "$0"; exit 1; }]] ${kernels}.log
          ${CMAKE_CXX_COMPILER_LAUNCHER} ${nvcc} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O3
          --expt-relaxed-constexpr --fmad=false -Xptxas=-v -Xcompiler=-fPIC,-fvisibility=hidden
          ${targets} ${include_flags} -MD -MF ${kernels}.d
          -c ${CMAKE_CURRENT_SOURCE_DIR}/module/kernels.cu -o ${kernels}.o
  DEPENDS module/kernels.cu DEPFILE ${kernels}.d COMMENT "Building the CUDA kernels" VERBATIM)

add_library(tutti_cuda MODULE module/cuda_runtime.cpp module/links.cpp ${kernels}.o)
add_dependencies(tutti_modules tutti_cuda)
target_include_directories(tutti_cuda PRIVATE ${includes})
target_include_directories(tutti_cuda SYSTEM PRIVATE ${TUTTI_CUDA_INCLUDE})
target_link_libraries(tutti_cuda PRIVATE ${TUTTI_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt
                                         tutti_warnings)
# The application's copy of the CUDA runtime and ours must not stand in for each other.
target_link_options(tutti_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(tutti_cuda PROPERTIES PTXAS_LOG ${kernels}.log)
if(SKBUILD)
  install(TARGETS tutti_cuda DESTINATION lib)
else()
  install(TARGETS tutti_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
