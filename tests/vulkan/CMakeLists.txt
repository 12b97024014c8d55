target_sources(gunwale_tests PRIVATE device_test.cpp products_test.cpp)
target_include_directories(gunwale_tests SYSTEM PRIVATE ${GUNWALE_VULKAN_HEADERS})

add_test(NAME vulkan.metal
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_shaders.sh ${PROJECT_BINARY_DIR}/shaders)

function(gunwale_add_vulkan_test name filter)
  add_test(NAME gunwale_tests.${name} COMMAND gunwale_tests --gtest_filter=${filter})
  set_tests_properties(gunwale_tests.${name} PROPERTIES
                       ENVIRONMENT "GUNWALE_VULKAN_VALIDATION=1;${ARGN}"
                       SKIP_REGULAR_EXPRESSION "no Vulkan device to test")
endfunction()

# Thousands of tiny tiles take a software driver minutes, so `make test-vulkan` has the suites of
# budgets and limits, those with the inputs on the host, and the slowest that parity also covers.
set(slow Tiling.* Errors.* Contexts.* ArrayOps.* Halved.GraphOfHardRows/* Halved.GraphKeeps*
         Gradient.EuclideanPulls* Silhouette.EveryMetric/* LinearLoss.EveryCombination*
         Halved.GraphInEveryMetric/* Knn.AFewQueries* Cdist.MinkowskiTakes* MatrixProduct.ShapesAround*
         Indexes.AnswersEverySearch* Radius.HardData*)
list(JOIN slow : slow)
foreach(shard RANGE 1)
  gunwale_add_vulkan_test(vulkan.${shard} VulkanDevice.*:*/vulkan-${slow}
                          GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${shard})
endforeach()
# A discrete GPU's memory is reached through a staging buffer, and a software driver's is not.
gunwale_add_vulkan_test(vulkan.staged VulkanDevice.*Past128MiB* GUNWALE_VULKAN_STAGING=1)
