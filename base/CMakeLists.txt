file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rwkvtrain_base STATIC ${sources})
find_package(nlohmann_json REQUIRED)
target_link_libraries(rwkvtrain_base PUBLIC Threads::Threads nlohmann_json::nlohmann_json)

# Used as headers alone: the packages' CMake targets lead to shared libraries, and the binary should
# need none of these on the machine that it is copied to.
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
target_include_directories(rwkvtrain_base SYSTEM PUBLIC ${FMT_INCLUDE_DIR})
find_path(SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)
find_path(UTFCPP_INCLUDE_DIR utf8/checked.h PATH_SUFFIXES utf8cpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(rwkvtrain_base SYSTEM PRIVATE ${SPDLOG_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR}
                                                         ${UTFCPP_INCLUDE_DIR})
set_source_files_properties(log.cpp text.cpp PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)

if(RWKVTRAIN_SANITIZE)
  optimize_for_build_time(rwkvtrain_base)
else()
  set_source_files_properties(json_line.cpp log.cpp output_guard.cpp staged_output.cpp
                              PROPERTIES COMPILE_OPTIONS -O1)
endif()
# g++ 12 sees a false overlap in "literal" + std::string.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  target_compile_options(rwkvtrain_base PRIVATE -Wno-restrict)
endif()
