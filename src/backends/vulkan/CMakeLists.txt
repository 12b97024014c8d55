set(shaders convert exact_pairs fast_pairs generate loss_classes loss_sums loss_tally loss_totals map
            prepare_rows product pulls reduce select settle squareform unit_rows)

foreach(shader IN LISTS shaders)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/shaders/${shader}.comp)
  set(module ${PROJECT_BINARY_DIR}/shaders/${shader}.spv)
  add_custom_command(OUTPUT ${module}
    COMMAND ${GUNWALE_GLSLC} --target-env=vulkan1.2 -Werror -MD -MF ${module}.d -o ${module} ${source}
    DEPENDS ${source}
    DEPFILE ${module}.d
    VERBATIM)
  list(APPEND modules ${module})
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/shaders)

set(embedded ${PROJECT_BINARY_DIR}/shaders/embedded.cpp)
set(embed ${PROJECT_SOURCE_DIR}/cmake/EmbedShaders.cmake)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DMODULES=${modules}" -DOUTPUT=${embedded} -P ${embed}
  DEPENDS ${modules} ${embed}
  VERBATIM)

add_library(gunwale_vulkan OBJECT
  ${embedded}
  array.cpp
  backend.cpp
  distance.cpp
  driver.cpp
  gpu.cpp
  gpu_setup.cpp
  gradient.cpp
  heap.cpp
  launcher.cpp
  loss.cpp
  matrix.cpp
  worker.cpp)
target_include_directories(gunwale_vulkan PRIVATE
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(gunwale_vulkan SYSTEM PRIVATE ${GUNWALE_VULKAN_HEADERS})
target_link_libraries(gunwale_vulkan PRIVATE fmt::fmt-header-only)
# This code only queues work, so optimising it harder would only cost time.
target_compile_options(gunwale_vulkan PRIVATE -O1)
target_sources(gunwale PRIVATE $<TARGET_OBJECTS:gunwale_vulkan>)
