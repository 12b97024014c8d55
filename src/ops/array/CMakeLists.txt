set(sources
  array_call.cpp
  by_name.cpp
  catalogue.cpp
  copies.cpp
  create.cpp
  elementwise.cpp
  linalg.cpp
  matmul.cpp
  reduce.cpp
  views.cpp)
target_sources(gunwale PRIVATE ${sources})
# These check arguments and call kernels, so more optimisation would only cost compile time.
set_property(SOURCE ${sources} TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
