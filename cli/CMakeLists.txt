gunwale_require(CLI11)

# The Python extension holds these too, so that a wheel has one copy of the library.
add_library(gunwale_command OBJECT
  arguments.cpp
  command.cpp
  compute.cpp
  devices.cpp
  group.cpp
  index.cpp
  index_input.cpp
  inputs.cpp
  parity.cpp
  places.cpp
  plan.cpp
  plan_report.cpp
  progress.cpp
  report.cpp
  signals.cpp)
target_link_libraries(gunwale_command PRIVATE
  gunwale::gunwale gunwale_parity CLI11::CLI11 FastFloat::fast_float fmt::fmt-header-only
  nlohmann_json::nlohmann_json)
gunwale_precompile(gunwale_command fmt/format.h)
# The library does the work, so more optimisation would only cost compile time.
target_compile_options(gunwale_command PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(gunwale_cli main.cpp)
target_link_libraries(gunwale_cli PRIVATE gunwale_command)
set_target_properties(gunwale_cli PROPERTIES
  OUTPUT_NAME gunwale
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

install(TARGETS gunwale_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
