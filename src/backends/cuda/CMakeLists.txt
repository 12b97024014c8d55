target_sources(gunwale PRIVATE
  array.cu
  array_map.cu
  array_reduce.cu
  backend.cpp
  convert.cu
  direct_double.cu
  direct_float.cu
  fit.cu
  flat.cu
  gradient.cu
  gradient_product.cu
  kernels.cpp
  library.cpp
  linalg.cpp
  load.cu
  loss.cu
  loss_plain.cu
  loss_rows.cu
  mailbox.cpp
  matrix.cpp
  matrix_form.cu
  nearest.cu
  pack.cu
  product_distances.cu
  product_filter.cu
  runtime.cpp
  seeds.cu
  squareform.cu
  tally.cu
  worker.cpp)
target_link_libraries(gunwale PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
# As on the host, fused multiply-adds are written out.
target_compile_options(gunwale PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>")
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  target_compile_definitions(gunwale PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:GUNWALE_HAS_HOPPER>)
endif()
