target_sources(gunwale PRIVATE
  backend.cpp
  call.cpp
  device.cpp
  dtype.cpp
  fail.cpp
  host_memory.cpp
  layout.cpp
  limits.cpp
  loss_kernels.cpp
  memory.cpp
  metric.cpp
  parallel.cpp
  platform.cpp
  stream.cpp
  tensor.cpp
  tensor_copy.cpp
  threads.cpp
  version.cpp
  workspace.cpp)
set_property(SOURCE version.cpp TARGET_DIRECTORY gunwale
             PROPERTY COMPILE_DEFINITIONS GUNWALE_VERSION="${PROJECT_VERSION}")
