target_sources(gunwale PRIVATE
  array.cpp
  array_loops.cpp
  backend.cpp
  block_kernel.cpp
  convert.cpp
  convert_loops.cpp
  fold_loops.cpp
  gradient.cpp
  gradient_block.cpp
  kernels.cpp
  linalg.cpp
  loss.cpp
  loss_row.cpp
  matrix.cpp
  matrix_block.cpp
  reduce.cpp
  row_loops.cpp
  squareform.cpp
  worker.cpp)
# Neither flag changes a value; they let loops with square roots and choices be vectorised.
set_property(SOURCE array_loops.cpp convert_loops.cpp fold_loops.cpp row_loops.cpp
             TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_OPTIONS -fno-math-errno -fno-trapping-math
                      $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>)
# Eigen vectorises by itself, and -O3 would only take longer.
set_property(SOURCE linalg.cpp TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
