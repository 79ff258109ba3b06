find_package(Eigen3 REQUIRED NO_MODULE)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(rwkvtrain_model STATIC ${sources})
target_link_libraries(rwkvtrain_model PUBLIC rwkvtrain_base PRIVATE Eigen3::Eigen)
# Lets "omp simd" reorder sums; no OpenMP runtime is linked.
target_compile_options(rwkvtrain_model PRIVATE -fopenmp-simd)

# For model files. zlib, for its CRC, is static, so that the binary needs no package to run.
find_package(nlohmann_json REQUIRED)
find_library(ZLIB_ARCHIVE libz.a REQUIRED)
target_link_libraries(rwkvtrain_model PRIVATE nlohmann_json::nlohmann_json ${ZLIB_ARCHIVE})

precompile_common_headers(rwkvtrain_model)
if(RWKVTRAIN_SANITIZE)
  optimize_for_build_time(rwkvtrain_model)
  file(GLOB arithmetic cpu/*.cpp)
  set_source_files_properties(${arithmetic} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
  # Eigen is not ours to judge, and UBSan makes it ten times slower to compile and to run.
  set_source_files_properties(cpu/matmul.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=undefined")
endif()
