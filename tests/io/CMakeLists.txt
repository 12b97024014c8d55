add_executable(gunwale_io_tests
  array_files_test.cpp
  csv_errors_test.cpp
  csv_test.cpp
  damage_test.cpp
  results_test.cpp)
target_include_directories(gunwale_io_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gunwale_io_tests PRIVATE gunwale::gunwale GTest::gtest_main)
target_compile_options(gunwale_io_tests PRIVATE -O0)
set_target_properties(gunwale_io_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_test(NAME gunwale_io_tests COMMAND gunwale_io_tests)
