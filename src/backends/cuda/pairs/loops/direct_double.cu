// A file for each working type, so that the two compile in parallel.
#include "backends/cuda/pairs/loops/direct.cuh"

template struct gunwale::detail::cuda::Direct<double>;
