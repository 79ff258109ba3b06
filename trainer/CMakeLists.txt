find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)

# Found by hand: the packages' CMake targets lead to shared libraries, and the binary should need
# none of these on the machine that it is copied to.
find_path(YAML_CPP_HEADERS yaml-cpp/yaml.h REQUIRED)
find_library(YAML_CPP_LIBRARY NAMES libyaml-cpp.a yaml-cpp NAMES_PER_DIR REQUIRED)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY NAMES libsodium.a sodium NAMES_PER_DIR REQUIRED)

set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(rwkvtrain_version BYPRODUCTS ${version_source} COMMENT "Reading the commit"
                  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR}
                          -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_source}
                          -P ${PROJECT_SOURCE_DIR}/cmake/version.cmake VERBATIM)

include(${PROJECT_SOURCE_DIR}/cmake/presets.cmake)
write_presets(presets.inc)
set_source_files_properties(config/presets.cpp PROPERTIES
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(main|cpu_check)\\.cpp$")
add_library(rwkvtrain_trainer STATIC ${sources} ${version_source})
add_dependencies(rwkvtrain_trainer rwkvtrain_version)
target_include_directories(rwkvtrain_trainer SYSTEM PRIVATE ${YAML_CPP_HEADERS} ${SODIUM_INCLUDE_DIR})
target_link_libraries(rwkvtrain_trainer PUBLIC rwkvtrain_model rwkvtrain_data rwkvtrain_cuda
                                        PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json
                                                ${YAML_CPP_LIBRARY} ${SODIUM_LIBRARY})
optimize_for_build_time(rwkvtrain_trainer)
precompile_common_headers(rwkvtrain_trainer)
merge_folders_under_sanitizers(rwkvtrain_trainer)
set_source_files_properties(report/history.cpp PROPERTIES COMPILE_OPTIONS -O2)  # a million lines
# A GPU waits for this between tokens.
set_source_files_properties(generate/token_picker.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd")
# A header that was precompiled with other options can crash g++ 12.
set_source_files_properties(report/history.cpp generate/token_picker.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

add_executable(rwkvtrain cli/main.cpp cli/cpu_check.cpp)
target_link_libraries(rwkvtrain PRIVATE rwkvtrain_trainer CLI11::CLI11)
# Not -O0: the whole program links to the copies of inline functions that this file makes.
optimize_for_build_time(rwkvtrain)
