target_sources(gunwale PRIVATE
  backend.cpp
  block_kernel.cpp
  convert.cpp
  gradient.cpp
  gradient_block.cpp
  kernels.cpp
  loss.cpp
  loss_row.cpp
  matrix.cpp
  matrix_block.cpp
  squareform.cpp
  worker.cpp)
