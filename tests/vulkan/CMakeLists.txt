target_sources(gunwale_tests PRIVATE device_test.cpp)
target_include_directories(gunwale_tests SYSTEM PRIVATE ${GUNWALE_VULKAN_HEADERS})

add_test(NAME vulkan.metal
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_shaders.sh ${PROJECT_BINARY_DIR}/shaders)

function(gunwale_add_vulkan_test name filter)
  add_test(NAME gunwale_tests.${name} COMMAND gunwale_tests --gtest_filter=${filter})
  set_tests_properties(gunwale_tests.${name} PROPERTIES
                       ENVIRONMENT "GUNWALE_VULKAN_VALIDATION=1;${ARGN}"
                       SKIP_REGULAR_EXPRESSION "no Vulkan device to test")
endfunction()

# A software driver is slow, so CTest runs a few suites and `make test-vulkan` runs them all.
set(quick VulkanDevice.* Squareform.*/vulkan Radius.ComparesBeforeRounding/vulkan*
          Knn.RanksByTheDistanceBeforeRounding/vulkan* Knn.ExcludedRowsAreLeftOut/vulkan*)
list(JOIN quick : filter)
gunwale_add_vulkan_test(vulkan ${filter})
# A discrete GPU's memory is reached through a staging buffer, and a software driver's is not.
gunwale_add_vulkan_test(vulkan.staged VulkanDevice.*Past128MiB* GUNWALE_VULKAN_STAGING=1)
