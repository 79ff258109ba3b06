# One libFuzzer program, NAME_fuzzer, for each NAME_fuzzer.cpp. scripts/fuzz builds and runs them.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT RWKVTRAIN_SANITIZE)
  message(FATAL_ERROR "RWKVTRAIN_FUZZ needs clang and RWKVTRAIN_SANITIZE; run scripts/fuzz")
endif()

add_library(fuzz_harness OBJECT harness.cpp ../support/file_formats.cpp)
target_link_libraries(fuzz_harness PUBLIC rwkvtrain_data rwkvtrain_model)
# Instrumented loops cannot be vectorized, and clang would warn of each "omp simd".
foreach(library rwkvtrain_base rwkvtrain_model rwkvtrain_data rwkvtrain_trainer)
  target_compile_options(${library} PRIVATE -O1 -fsanitize=fuzzer-no-link -Wno-pass-failed)
endforeach()
# RapidJSON 1.1 adds to a null pointer, to learn that its stack is not yet allocated.
set_source_files_properties(${PROJECT_SOURCE_DIR}/data/prepare/record.cpp
                            ${PROJECT_SOURCE_DIR}/data/tokenizer/bpe_files.cpp
                            TARGET_DIRECTORY rwkvtrain_data
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)

file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_harness)
  # The trainer takes minutes to build under the sanitizers, so only its own targets wait for it.
  file(STRINGS ${source} uses_trainer REGEX "#include \"trainer/")
  if(uses_trainer)
    target_link_libraries(${name} PRIVATE rwkvtrain_trainer)
  endif()
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
