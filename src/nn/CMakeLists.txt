set(sources layers.cpp module.cpp normalization.cpp)
target_sources(gunwale PRIVATE ${sources})
# These only call ops, so more optimisation would only cost compile time.
set_property(SOURCE ${sources} TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
