gunwale_add_folders(runtime pairs steps tree index loss array)
target_link_libraries(gunwale PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
# As on the host, fused multiply-adds are written out.
target_compile_options(gunwale PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>")
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  target_compile_definitions(gunwale PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:GUNWALE_HAS_HOPPER>)
endif()
