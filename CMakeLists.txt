cmake_minimum_required(VERSION 3.25)
project(rwkvtrain VERSION 0.1.0 LANGUAGES CXX)

set(RWKVTRAIN_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO (when nvcc is found), ON or OFF")
set(RWKVTRAIN_CPU_ARCH AUTO CACHE STRING "-march value; AUTO is x86-64-v3 where this CPU runs it")
set(RWKVTRAIN_SANITIZE "" CACHE STRING "-fsanitize value for host code, such as address,undefined")
option(RWKVTRAIN_WERROR "Treat warnings as errors" OFF)
option(RWKVTRAIN_TESTS "Build the tests" ON)

include(cmake/compiler.cmake)
include(cmake/cuda.cmake)

add_subdirectory(base)
add_subdirectory(model)
add_subdirectory(data)
add_subdirectory(cuda)
add_subdirectory(trainer)
include(cmake/install.cmake)

if(RWKVTRAIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
