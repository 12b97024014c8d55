# The extension module. PYTHONPATH=<build>/python imports the whole package from a plain build.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_DIR)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is missing; run: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# DLPack's header, from 1.3 on. Debian's is older, and on PyPI it comes with apache-tvm-ffi.
find_package(dlpack 1.3 CONFIG QUIET)
if(NOT dlpack_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "from importlib.metadata import distribution; print(distribution('apache-tvm-ffi').locate_file('tvm_ffi/include'))"
    OUTPUT_VARIABLE dlpack_include OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT dlpack_include)
    message(FATAL_ERROR "dlpack.h is missing. Install conda-forge's dlpack, or run: "
                        "${Python_EXECUTABLE} -m pip install apache-tvm-ffi")
  endif()
  add_library(dlpack::dlpack INTERFACE IMPORTED)
  target_include_directories(dlpack::dlpack INTERFACE "${dlpack_include}")
endif()

# The stable ABI is used where the wheel asks for it, from Python 3.12 on.
nanobind_add_module(gunwale_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN gunwale
  src/array.cpp
  src/cluster.cpp
  src/distance.cpp
  src/dlpack.cpp
  src/errors.cpp
  src/index.cpp
  src/loss.cpp
  src/machine.cpp
  src/module.cpp
  src/neighbors.cpp
  src/nn.cpp
  src/ops.cpp
  src/options.cpp
  src/plan.cpp
  src/torch.cpp
  src/torch_heads.cpp
  src/torch_kernels.cpp
  src/torch_usual.cpp)
target_link_libraries(gunwale_python PRIVATE gunwale::gunwale dlpack::dlpack)
target_compile_definitions(gunwale_python PRIVATE GUNWALE_HAS_CUDA=$<BOOL:${GUNWALE_HAS_CUDA}>)

set(package_dir "${CMAKE_CURRENT_BINARY_DIR}/gunwale")
# The generator expression keeps multi-config generators from adding a folder per configuration.
set_target_properties(gunwale_python PROPERTIES
                      OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "$<1:${package_dir}>")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # PyTorch brings a CUDA runtime of its own, which must not meet the one linked in here.
  target_link_options(gunwale_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS gunwale_python LIBRARY DESTINATION gunwale COMPONENT wheel)
  target_link_libraries(gunwale_python PRIVATE gunwale_command)
  install(FILES _gunwale_command.py DESTINATION . COMPONENT wheel)
else()
  add_custom_target(gunwale_python_sources
    COMMAND "${CMAKE_COMMAND}" -E copy_directory "${CMAKE_CURRENT_SOURCE_DIR}/gunwale" "${package_dir}"
    COMMENT "Copying the Python sources")
  add_dependencies(gunwale_python gunwale_python_sources)
endif()
gunwale_precompile(gunwale_python)
