# The command's own objects, with a faulty back end in place of the registry. It is never installed.
add_executable(gunwale_faulty faulty_backend.cpp $<TARGET_OBJECTS:gunwale_cli>
               $<TARGET_OBJECTS:gunwale_command>)
target_link_libraries(gunwale_faulty PRIVATE gunwale_parity fmt::fmt-header-only)
target_link_options(gunwale_faulty PRIVATE LINKER:--wrap=_ZN7gunwale8op_tableEv
                    LINKER:--wrap=_ZN7gunwale6detail12find_backendENS_10DeviceTypeE)
target_compile_options(gunwale_faulty PRIVATE -O0)
set_target_properties(gunwale_faulty PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
