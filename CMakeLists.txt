# One shared library per instruction set, all from the same source. None links to Python or torch.
cmake_minimum_required(VERSION 3.24)
project(gnas_fast LANGUAGES CXX)

option(GNAS_SANITIZE "Build with AddressSanitizer" OFF)
option(GNAS_EMULATE_AVX512 "Build the 16-lane kernels from AVX2 instructions, to test them" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)

function(add_kernels name lanes)
  add_library(gnas_${name} MODULE ${sources})
  set_target_properties(gnas_${name} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(gnas_${name} PRIVATE csrc)
  target_compile_definitions(gnas_${name} PRIVATE GNAS_ISA=gnas_${name} GNAS_LANES=${lanes})
  target_compile_options(gnas_${name} PRIVATE
    -O3 -ffp-contract=fast -fno-math-errno -Wall -Wno-psabi ${ARGN}
    # The loops are vectorised by hand; those left are short.
    $<IF:$<CXX_COMPILER_ID:GNU>,-fno-tree-loop-vectorize,-fno-vectorize>)
  if(GNAS_SANITIZE)
    # Checks as calls instead of inline code compile three times as fast.
    target_compile_options(gnas_${name} PRIVATE
      -O1 -fsanitize=address -fno-sanitize-address-use-after-scope
      $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
    target_link_options(gnas_${name} PRIVATE -fsanitize=address)
  endif()
  install(TARGETS gnas_${name} LIBRARY DESTINATION .)
endfunction()

add_kernels(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  add_kernels(avx2 8 ${avx2})
  if(GNAS_EMULATE_AVX512)
    add_kernels(avx512 16 ${avx2})
    target_compile_definitions(gnas_baseline PRIVATE GNAS_EMULATE_AVX512)
  else()
    add_kernels(avx512 16 ${avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw)
  endif()
endif()
