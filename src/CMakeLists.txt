add_library(gunwale STATIC)
add_library(gunwale::gunwale ALIAS gunwale)

target_compile_features(gunwale PUBLIC cxx_std_20)
target_include_directories(gunwale
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(gunwale PRIVATE
  Threads::Threads
  ${CMAKE_DL_LIBS}
  hwy::hwy
  $<BUILD_INTERFACE:fmt::fmt-header-only>
  $<BUILD_INTERFACE:Eigen3::Eigen>
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
# Fused multiply-adds are written out, so that a formula rounds alike wherever it is inlined.
target_compile_options(gunwale PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)

gunwale_precompile(gunwale fmt/format.h)

# Adds every C++ and CUDA file under these folders to the library.
function(gunwale_add_folders)
  foreach(folder IN LISTS ARGN)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
    target_sources(gunwale PRIVATE ${sources})
  endforeach()
endfunction()

target_sources(gunwale PRIVATE registry.cpp)
gunwale_add_folders(core plan op_table pairs index tree clouds cluster loss array nn)
set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS GUNWALE_VERSION="${PROJECT_VERSION}")
# These check arguments and call kernels, so more optimisation would only cost compile time.
file(GLOB callers array/*.cpp nn/*.cpp)
set_property(SOURCE ${callers} PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

add_subdirectory(backends)
add_subdirectory(io)
