target_sources(gunwale PRIVATE
  backend.cpp
  block_kernel.cpp
  convert.cpp
  gradient.cpp
  gradient_block.cpp
  kernels.cpp
  squareform.cpp
  worker.cpp)
