target_sources(gunwale PRIVATE registry.cpp)
add_subdirectory(cpu)
if(GUNWALE_HAS_CUDA)
  add_subdirectory(cuda)
  set_property(SOURCE registry.cpp TARGET_DIRECTORY gunwale
               PROPERTY COMPILE_DEFINITIONS GUNWALE_HAS_CUDA)
endif()
