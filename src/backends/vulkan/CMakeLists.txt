set(enums ${PROJECT_BINARY_DIR}/shaders/enums.glsl)
set(translate ${PROJECT_SOURCE_DIR}/cmake/TranslateEnums.cmake)
set(headers include/gunwale/dtype.hpp src/array/terms.hpp src/pairs/epilogue.hpp
            src/pairs/metric/recipe.hpp)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT ${enums}
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${headers}" -DOUTPUT=${enums} -P ${translate}
  DEPENDS ${headers} ${translate}
  VERBATIM)

# glslc has had cooperative matrices since 2023.6. An older one builds the plain tier alone.
set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/cooperative.comp)
file(WRITE ${probe} "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
execute_process(COMMAND ${GUNWALE_GLSLC} --target-env=vulkan1.2 -o ${probe}.spv ${probe}
                RESULT_VARIABLE lacks_matrices ERROR_QUIET)
if(lacks_matrices)
  message(STATUS "Gunwale: this glslc is too old for Vulkan's cooperative matrices")
endif()

file(GLOB_RECURSE shaders CONFIGURE_DEPENDS *.comp)
foreach(source IN LISTS shaders)
  cmake_path(GET source STEM name)
  set(module ${PROJECT_BINARY_DIR}/shaders/${name}.spv)
  if(lacks_matrices AND name STREQUAL "cooperative_product")
    # One word, since an array cannot be empty.
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/shaders/${name}.none CONTENT "none")
    list(APPEND modules ${PROJECT_BINARY_DIR}/shaders/${name}.none)
    continue()
  endif()
  add_custom_command(OUTPUT ${module}
    COMMAND ${GUNWALE_GLSLC} --target-env=vulkan1.2 -Werror -I ${PROJECT_SOURCE_DIR}/src
            -I ${PROJECT_BINARY_DIR} -MD -MF ${module}.d -o ${module} ${source}
    DEPENDS ${source} ${enums}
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

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(gunwale_vulkan OBJECT ${embedded} ${sources})
target_include_directories(gunwale_vulkan PRIVATE
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(gunwale_vulkan SYSTEM PRIVATE ${GUNWALE_VULKAN_HEADERS})
target_link_libraries(gunwale_vulkan PRIVATE fmt::fmt-header-only)
gunwale_precompile(gunwale_vulkan fmt/format.h)
# This code only queues work, so -O3 would only cost time.
target_compile_options(gunwale_vulkan PRIVATE -O2)
target_sources(gunwale PRIVATE $<TARGET_OBJECTS:gunwale_vulkan>)
