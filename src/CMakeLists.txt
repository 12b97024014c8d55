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

foreach(layer core plan backends ops nn io)
  add_subdirectory(${layer})
endforeach()
