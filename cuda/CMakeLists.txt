add_library(rwkvtrain_cuda STATIC cards.cpp runtime/kernel_choice.cpp sm80/fp8_plan.cpp
            sm90/fused_products.cpp)
target_link_libraries(rwkvtrain_cuda PUBLIC rwkvtrain_model)

if(NOT CMAKE_CUDA_COMPILER)
  target_sources(rwkvtrain_cuda PRIVATE absent.cpp nccl_absent.cpp)
  return()
endif()

file(GLOB portable_kernels CONFIGURE_DEPENDS kernels/*.cu)
target_sources(rwkvtrain_cuda PRIVATE ${portable_kernels} runtime/backend.cpp runtime/blas_fp32.cpp
               runtime/blas_fp16.cpp runtime/card_search.cpp runtime/graph.cpp status.cpp)
target_link_libraries(rwkvtrain_cuda PRIVATE CUDA::cudart_static CUDA::cublas)

# Only the header: the library is loaded when several GPUs are asked for. The search is narrow, so
# that it cannot bring in another toolkit's headers.
option(RWKVTRAIN_NCCL "Support several GPUs, if nccl.h is found" ON)
find_path(NCCL_INCLUDE_DIR nccl.h NO_DEFAULT_PATH PATH_SUFFIXES include
          PATHS ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} /usr /usr/local)
if(RWKVTRAIN_NCCL AND NCCL_INCLUDE_DIR)
  target_sources(rwkvtrain_cuda PRIVATE runtime/nccl_collectives.cpp runtime/nccl_library.cpp)
  target_include_directories(rwkvtrain_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(rwkvtrain_cuda PRIVATE ${CMAKE_DL_LIBS})
else()
  message(STATUS "No NCCL: building for one GPU")
  target_sources(rwkvtrain_cuda PRIVATE nccl_absent.cpp)
endif()

set(bf16_architectures ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER bf16_architectures EXCLUDE REGEX "^[1-7][0-9]($|[^0-9])")
if(bf16_architectures)
  file(GLOB sm80_kernels CONFIGURE_DEPENDS sm80/*.cu)
  add_library(rwkvtrain_sm80 OBJECT ${sm80_kernels})
  set_target_properties(rwkvtrain_sm80 PROPERTIES CUDA_ARCHITECTURES "${bf16_architectures}")
  target_sources(rwkvtrain_cuda PRIVATE $<TARGET_OBJECTS:rwkvtrain_sm80> runtime/blas_bf16.cpp
                 runtime/blas_tuning.cpp)
  target_link_libraries(rwkvtrain_cuda PRIVATE CUDA::cublasLt)
endif()

# wgmma needs the 90a target, whose code runs on Hopper alone, so only these kernels get it.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)90a?(-real)?(;|$)"
   AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.5)
  file(GLOB sm90_kernels CONFIGURE_DEPENDS sm90/*.cu)
  add_library(rwkvtrain_sm90 OBJECT ${sm90_kernels})
  set_target_properties(rwkvtrain_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_sources(rwkvtrain_cuda PRIVATE $<TARGET_OBJECTS:rwkvtrain_sm90> sm90/tensor_map.cpp)

  find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h NO_DEFAULT_PATH PATH_SUFFIXES include
            PATHS ENV CUTLASS_ROOT)
  if(CUTLASS_INCLUDE_DIR)
    file(GLOB cutlass_kernels CONFIGURE_DEPENDS sm90/cutlass/*.cu)
    add_library(rwkvtrain_cutlass OBJECT ${cutlass_kernels})
    set_target_properties(rwkvtrain_cutlass PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_include_directories(rwkvtrain_cutlass SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
    # CUTLASS's assertions would keep the tensor cores' instructions from overlapping.
    target_compile_options(rwkvtrain_cutlass PRIVATE --expt-relaxed-constexpr -DNDEBUG)
    target_sources(rwkvtrain_cuda PRIVATE $<TARGET_OBJECTS:rwkvtrain_cutlass>)
  else()
    message(STATUS "No CUTLASS: every product runs on cuBLASLt, whole and with no epilogue")
    target_sources(rwkvtrain_cuda PRIVATE sm90/cutlass/absent.cpp)
    set_source_files_properties(sm90/fused_products.cpp PROPERTIES
                                COMPILE_DEFINITIONS RWKVTRAIN_LACKS_CUTLASS)
  endif()
endif()

set(names ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM names REPLACE "^(.+)-virtual$" "compute_\\1")
list(TRANSFORM names REPLACE "^([0-9][0-9a-z]+)(-real)?$" "sm_\\1")
list(JOIN names " " names)
set_source_files_properties(runtime/card_search.cpp PROPERTIES
                            COMPILE_DEFINITIONS RWKVTRAIN_CUDA_ARCHITECTURES="${names}")
set_source_files_properties(runtime/backend.cpp PROPERTIES
                            COMPILE_DEFINITIONS RWKVTRAIN_HAS_BF16=$<TARGET_EXISTS:rwkvtrain_sm80>)
set_property(SOURCE runtime/backend.cpp runtime/card_search.cpp APPEND PROPERTY
             COMPILE_DEFINITIONS RWKVTRAIN_HAS_SM90=$<TARGET_EXISTS:rwkvtrain_sm90>)
