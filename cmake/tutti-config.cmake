include(${CMAKE_CURRENT_LIST_DIR}/tutti-targets.cmake)
