add_executable(gunwale_demo demo.cpp)
target_link_libraries(gunwale_demo PRIVATE gunwale::gunwale)
set_target_properties(gunwale_demo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
