option(RWKVTRAIN_FUZZ "Build the fuzzers in place of the tests" OFF)
if(RWKVTRAIN_FUZZ)
  add_subdirectory(fuzz)
  return()
endif()

find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC rwkvtrain_model GTest::gtest GTest::gmock)
optimize_for_build_time(test_support)
set_source_files_properties(support/paths.cpp PROPERTIES
                            COMPILE_DEFINITIONS SOURCE_DIR="${PROJECT_SOURCE_DIR}")

foreach(folder model data trainer cuda)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${folder}_cases OBJECT ${sources})
  target_link_libraries(${folder}_cases PUBLIC test_support)
  target_compile_options(${folder}_cases PRIVATE -O0)
  precompile_common_headers(${folder}_cases gtest/gtest.h)
endforeach()
merge_folders_under_sanitizers(model_cases)
merge_folders_under_sanitizers(trainer_cases)

# One program, NAME_tests, that runs the cases of a folder on a library.
function(add_test_program name folder library)
  add_executable(${name}_tests)
  target_link_libraries(${name}_tests PRIVATE ${folder}_cases ${library} GTest::gtest_main)
  set(discovery TEST_PREFIX ${name}. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  gtest_discover_tests(${name}_tests ${discovery} TEST_FILTER -*WholeCard* PROPERTIES TIMEOUT 600)
  if(folder STREQUAL "trainer")
    # These read the card's free memory, which any other GPU test would change.
    gtest_discover_tests(${name}_tests ${discovery} TEST_FILTER *WholeCard*
                         PROPERTIES TIMEOUT 600 RUN_SERIAL TRUE)
  endif()
endfunction()

add_test_program(model model rwkvtrain_model)
add_test_program(data data rwkvtrain_data)
add_test_program(trainer trainer rwkvtrain_trainer)

# The trainer again, with a disk that fails on request, so that the product needs no test hooks.
add_executable(rwkvtrain_faulty faults/failing_calls.cpp $<TARGET_OBJECTS:rwkvtrain>)
target_link_libraries(rwkvtrain_faulty PRIVATE rwkvtrain_trainer)
target_link_options(rwkvtrain_faulty PRIVATE LINKER:--wrap=write,--wrap=fsync,--wrap=rename)
add_dependencies(trainer_tests rwkvtrain rwkvtrain_faulty)

add_test(NAME install.RunsAPresetAfterAMove
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/run ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
add_test(NAME install.ResolvesNamedCudaArchitectures
         COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/install/cuda_architectures.cmake)

add_test_program(cuda cuda rwkvtrain_cuda)

# cuda_tests for scripts/sanitize-gpu's racecheck: see sync_roles in cuda/sm90/chunk.cuh. The linker
# takes these two kernels in place of the library's.
add_executable(racecheck_tests EXCLUDE_FROM_ALL)
target_link_libraries(racecheck_tests PRIVATE cuda_cases rwkvtrain_cuda GTest::gtest_main)
if(TARGET rwkvtrain_sm90)
  target_sources(racecheck_tests PRIVATE ../cuda/sm90/wkv7_forward.cu ../cuda/sm90/wkv7_parts.cu)
  target_compile_definitions(racecheck_tests PRIVATE RWKVTRAIN_RACECHECK)
  set_target_properties(racecheck_tests PROPERTIES CUDA_ARCHITECTURES 90a-real)
endif()

# The same suite on emulated kernels. The emulator switches stacks by hand, on x86-64 and behind the
# sanitizers' backs.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT RWKVTRAIN_SANITIZE)
  add_subdirectory(emulator)
  add_test_program(emulated cuda emulated_cuda)
endif()

if(CMAKE_CUDA_COMPILER AND CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)37(-real)?(;|$)")
  add_subdirectory(kepler)
endif()
