target_sources(gunwale PRIVATE device_facts.cpp registry.cpp)
add_subdirectory(cpu)
if(GUNWALE_HAS_CUDA)
  add_subdirectory(cuda)
  set_property(SOURCE registry.cpp TARGET_DIRECTORY gunwale
               APPEND PROPERTY COMPILE_DEFINITIONS GUNWALE_HAS_CUDA)
endif()
if(GUNWALE_HAS_VULKAN)
  add_subdirectory(vulkan)
  set_property(SOURCE device_facts.cpp registry.cpp TARGET_DIRECTORY gunwale
               APPEND PROPERTY COMPILE_DEFINITIONS GUNWALE_HAS_VULKAN)
endif()
