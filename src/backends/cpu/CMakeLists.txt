target_sources(gunwale PRIVATE
  backend.cpp
  block_kernel.cpp
  convert.cpp
  kernels.cpp
  squareform.cpp
  worker.cpp)
