# Run with `cmake -P`. Checks the lists that native, all and all-major stand for.

cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/cuda_architectures.cmake)

function(expect architectures cards expected)
  resolve_cuda_architectures(architectures "sm_75\nsm_80\nsm_89\nsm_90\nsm_120\nsm_100\nsm_121\n"
                             "${cards}")
  if(NOT architectures STREQUAL expected)
    message(SEND_ERROR "'${ARGV0}' with the cards '${cards}' gave '${architectures}'")
  endif()
endfunction()

expect(all-major "" "75-real;80-real;90-real;100-real;120")
expect(all "" "75-real;80-real;89-real;90-real;100-real;120-real;121")
expect(native "75-real;89-real" "75-real;89-real")
expect(native "" "${default_cuda_architectures}")
expect(native "No CUDA devices found.-real" "${default_cuda_architectures}")
expect(native "89-real;130-real" "${default_cuda_architectures}")
expect("80;90-real" "89-real" "80;90-real")
