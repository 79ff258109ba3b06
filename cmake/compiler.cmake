# Flags that every host target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(Threads REQUIRED)
include_directories(${PROJECT_SOURCE_DIR})

set(host_flags -Wall -Wextra -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
               -fno-math-errno)
if(RWKVTRAIN_WERROR)
  list(APPEND host_flags -Werror)
endif()

# A fixed level rather than "native", so that the binary also runs on a cluster's other nodes.
if(RWKVTRAIN_CPU_ARCH STREQUAL "AUTO")
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[
    int main() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 0 : 1; }
  ]] CPU_HAS_AVX2)
  if(CPU_HAS_AVX2)
    list(APPEND host_flags -march=x86-64-v3)
  endif()
elseif(RWKVTRAIN_CPU_ARCH)
  list(APPEND host_flags -march=${RWKVTRAIN_CPU_ARCH})
endif()

if(RWKVTRAIN_SANITIZE)
  list(APPEND host_flags -fsanitize=${RWKVTRAIN_SANITIZE} -fno-sanitize-recover=all
                         -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RWKVTRAIN_SANITIZE})
else()
  # The binary can then be copied to a machine with another distribution.
  add_link_options(-static-libstdc++ -static-libgcc)
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")

# For code that no step waits on (configs, commands, tests): it compiles in half the time.
function(optimize_for_build_time target)
  if(RWKVTRAIN_SANITIZE)
    target_compile_options(${target} PRIVATE -Og)
  else()
    target_compile_options(${target} PRIVATE -O1)
  endif()
endfunction()

# Parsing these is a third of the time that a file takes to compile.
function(precompile_common_headers target)
  set(headers algorithm array cmath filesystem fmt/core.h functional map memory optional string
              variant vector ${ARGN})
  list(TRANSFORM headers REPLACE "(.+)" "<\\1>")
  target_precompile_headers(${target} PRIVATE ${headers})
  # With a precompiled <string>, g++ 12 and 13 see false overruns in moves of short strings.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
    target_compile_options(${target} PRIVATE -Wno-array-bounds -Wno-stringop-overread
                                             -Wno-stringop-overflow -Wno-restrict)
  endif()
endfunction()

# Under sanitizers, most of the time goes to instrumenting the same library code again in each file.
# So the files of a folder are compiled as one there, and their private names must differ.
function(merge_folders_under_sanitizers target)
  if(NOT RWKVTRAIN_SANITIZE)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
