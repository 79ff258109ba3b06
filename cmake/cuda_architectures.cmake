# Which kernels are built depends on each architecture's number, so CMake's names for sets of
# architectures are turned into plain lists.

# The driver compiles the PTX for any card from Turing on.
set(default_cuda_architectures 75-virtual 80-virtual 90-real)

# Replaces `native`, `all` or `all-major` in the variable. `gpu_codes` is the output of
# `nvcc --list-gpu-code`, since CMake's own table is wrong for toolkits newer than itself. `cards`
# lists this machine's cards as CMake found them, such as 89-real.
function(resolve_cuda_architectures variable gpu_codes cards)
  set(name "${${variable}}")
  string(REGEX MATCHALL "[0-9]+" known "${gpu_codes}")
  list(REMOVE_DUPLICATES known)
  list(SORT known COMPARE NATURAL)
  list(TRANSFORM known APPEND -real)

  if(name STREQUAL "native")
    set(unknown ${cards})
    list(REMOVE_ITEM unknown ${known})
    set(resolved ${cards})
    if(unknown OR NOT cards)
      message(STATUS "Found no card that this nvcc knows: building for Turing and newer")
      set(resolved ${default_cuda_architectures})
    endif()
  elseif(name MATCHES "^all(-major)?$")
    list(POP_FRONT known oldest)
    if(name STREQUAL "all-major")
      list(FILTER known INCLUDE REGEX "0-real$")
    endif()
    set(resolved ${oldest} ${known})
    list(TRANSFORM resolved REPLACE "-real" "" AT -1)  # also as PTX, for newer cards
  else()
    return()
  endif()
  set(${variable} ${resolved} PARENT_SCOPE)
endfunction()
