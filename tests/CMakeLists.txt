gunwale_require(GTest)

add_library(gunwale_test_support STATIC
  ${PROJECT_SOURCE_DIR}/src/parity/reference.cpp
  ${PROJECT_SOURCE_DIR}/src/parity/loss_reference.cpp
  support/checks.cpp
  support/data.cpp
  support/fixture.cpp
  support/losses.cpp
  support/problem.cpp
  support/rerun.cpp
  support/search_checks.cpp
  support/streaming.cpp)
target_include_directories(gunwale_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gunwale_test_support PUBLIC gunwale::gunwale GTest::gtest PRIVATE hwy::hwy)

# The test bodies only call the library and the checks, so optimising them would only cost time.
function(gunwale_add_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gunwale_test_support)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS
     core/*.cpp plan/*.cpp pairs/*.cpp index/*.cpp tree/*.cpp clouds/*.cpp cluster/*.cpp loss/*.cpp array/*.cpp)
gunwale_add_tests(gunwale_tests ${sources})
# clang-tidy, which reads the exported commands, cannot load GCC's precompiled headers.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  target_precompile_headers(gunwale_tests PRIVATE support/fixture.hpp)
endif()

# The checks run on one thread, so the CPU tests are dealt into shards that CTest runs side by side.
foreach(shard RANGE 3)
  add_test(NAME gunwale_tests.cpu.${shard} COMMAND gunwale_tests --gtest_filter=-*cuda*:*vulkan*)
  set_tests_properties(gunwale_tests.cpu.${shard} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()
# A GPU picks its kernels by size and architecture, so its tests also run with that choice forced.
foreach(kernels auto tensor portable)
  add_test(NAME gunwale_tests.cuda.${kernels} COMMAND gunwale_tests --gtest_filter=*cuda*)
  set_tests_properties(gunwale_tests.cuda.${kernels} PROPERTIES
                       ENVIRONMENT GUNWALE_CUDA_KERNELS=${kernels}
                       SKIP_REGULAR_EXPRESSION "no CUDA device to test")
endforeach()

# Minutes and gigabytes each, so `make test-large` runs them and CTest does not.
gunwale_add_tests(gunwale_large_tests large/large_test.cpp large/loss_test.cpp)

add_subdirectory(io)
if(GUNWALE_HAS_VULKAN)
  add_subdirectory(vulkan)
endif()
if(GUNWALE_BUILD_CLI)
  add_subdirectory(parity)
endif()
