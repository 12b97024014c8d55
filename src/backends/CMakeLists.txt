add_subdirectory(cpu)
foreach(backend cuda vulkan)
  string(TOUPPER GUNWALE_HAS_${backend} is_built)
  if(${is_built})
    add_subdirectory(${backend})
    set_property(SOURCE ../registry.cpp TARGET_DIRECTORY gunwale
                 APPEND PROPERTY COMPILE_DEFINITIONS ${is_built})
  endif()
endforeach()
