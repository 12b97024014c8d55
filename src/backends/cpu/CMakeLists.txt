gunwale_add_folders(runtime pairs steps tree index loss array)
# Neither flag changes a value; they let loops with square roots and choices be vectorised.
file(GLOB_RECURSE loops *_loops.cpp)
set_property(SOURCE ${loops} TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_OPTIONS -fno-math-errno -fno-trapping-math
                      $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>)
set_property(SOURCE ${loops} TARGET_DIRECTORY gunwale PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# Eigen vectorises by itself, and -O3 would only take longer.
set_property(SOURCE array/linalg.cpp TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
