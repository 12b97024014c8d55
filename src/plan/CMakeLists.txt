target_sources(gunwale PRIVATE result_fit.cpp tiling.cpp)
