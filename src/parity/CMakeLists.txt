# The runner behind `gunwale parity`. It is part of the command and not of the library.

gunwale_require(pugixml)

add_library(gunwale_parity STATIC
  array.cpp
  case.cpp
  cases/clouds.cpp
  cases/cluster.cpp
  cases/creation.cpp
  cases/distance.cpp
  cases/elementwise.cpp
  cases/heads.cpp
  cases/layout.cpp
  cases/linalg.cpp
  cases/loss.cpp
  cases/modules.cpp
  cases/pairs.cpp
  cases/reduction.cpp
  expectations.cpp
  guarded_memory.cpp
  head_reference.cpp
  judge.cpp
  junit_report.cpp
  loss_reference.cpp
  module_reference.cpp
  process.cpp
  protocol.cpp
  reference.cpp
  reports.cpp
  runner.cpp
  support_page.cpp
  worker.cpp)
target_include_directories(gunwale_parity
  PUBLIC ${PROJECT_SOURCE_DIR}/src
  PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/..)
target_link_libraries(gunwale_parity
  PUBLIC gunwale::gunwale
  PRIVATE Threads::Threads fmt::fmt-header-only nlohmann_json::nlohmann_json pugixml::pugixml)
# More would cost more time in compiling than it saves in a run.
target_compile_options(gunwale_parity PRIVATE -O1)

# The HTML report's page, as a string literal.
file(READ report.html page)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report.html)
gunwale_precompile(gunwale_parity fmt/format.h)
