function(gunwale_add_io_tests name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE gunwale::gunwale GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

gunwale_add_io_tests(gunwale_io_tests
  array_files_test.cpp
  csv_errors_test.cpp
  csv_test.cpp
  damage_test.cpp
  results_test.cpp
  resume_test.cpp)

# Programs of their own, since they replace system calls. Apple's linker cannot wrap a function.
if(NOT APPLE)
  gunwale_add_io_tests(gunwale_fault_tests injected_faults_test.cpp)
  target_link_options(gunwale_fault_tests PRIVATE
    LINKER:--wrap=pwrite,--wrap=ftruncate,--wrap=fsync,--wrap=rename)
  gunwale_add_io_tests(gunwale_index_fault_tests index_faults_test.cpp)
  target_link_options(gunwale_index_fault_tests PRIVATE
    LINKER:--wrap=pwrite,--wrap=fsync,--wrap=rename,--wrap=unlink)
endif()
