# Language settings, warnings, sanitizers and the search for the CUDA and shader compilers.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A switch with no default is how the build learns of an enumerator that has no code.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror=switch>")
if(GUNWALE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${GUNWALE_SANITIZE}>"
                      "$<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${GUNWALE_SANITIZE})
endif()

set(GUNWALE_HAS_CUDA OFF)
if(GUNWALE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    # Turing, Ampere and Ada, Hopper with its own instructions, and PTX for anything later.
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90a-real)
      # A later GPU in this machine gets code of its own too.
      execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                      OUTPUT_VARIABLE capabilities ERROR_QUIET)
      if(capabilities MATCHES "(1[0-9])\\.([0-9])")
        list(APPEND CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real)
      endif()
    endif()
    enable_language(CUDA)
    # CMake learnt this flag in 3.25.2, and Debian 12 has 3.25.1.
    if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
    find_package(CUDAToolkit 12.0 REQUIRED)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
    set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
    set(GUNWALE_HAS_CUDA ON)
  elseif(NOT GUNWALE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "GUNWALE_CUDA is ON, but nvcc was not found; put it on PATH or set CUDACXX")
  endif()
endif()
message(STATUS "Gunwale: CUDA back end ${GUNWALE_HAS_CUDA}")

# Only the headers and the shader compiler are needed: the loader is opened at run time.
set(GUNWALE_HAS_VULKAN OFF)
if(GUNWALE_VULKAN)
  find_program(GUNWALE_GLSLC glslc HINTS $ENV{VULKAN_SDK}/bin)
  find_path(GUNWALE_VULKAN_HEADERS vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include)
  if(GUNWALE_GLSLC AND GUNWALE_VULKAN_HEADERS)
    file(STRINGS ${GUNWALE_VULKAN_HEADERS}/vulkan/vulkan_core.h recent_enough
         REGEX "^#define VK_KHR_portability_enumeration ")
  endif()
  if(recent_enough)
    set(GUNWALE_HAS_VULKAN ON)
  elseif(NOT GUNWALE_VULKAN STREQUAL "AUTO")
    message(FATAL_ERROR "GUNWALE_VULKAN is ON, but it needs glslc and Vulkan headers from 1.3.208 on. "
                        "Install Debian's glslc and libvulkan-dev, or Homebrew's shaderc and "
                        "vulkan-headers.")
  endif()
endif()
message(STATUS "Gunwale: Vulkan back end ${GUNWALE_HAS_VULKAN}")

# Parsing these, and any further headers that are named, is half of most files' time.
# clang-tidy, which reads the exported commands, cannot load GCC's precompiled headers.
function(gunwale_precompile target)
  if(CMAKE_EXPORT_COMPILE_COMMANDS)
    return()
  endif()
  foreach(header algorithm array atomic chrono cmath complex filesystem functional map memory mutex
                 numeric optional span string variant vector ${ARGN})
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()
