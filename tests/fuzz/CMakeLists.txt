# A project of its own, since libFuzzer needs Clang and the parsers need little of the library.
cmake_minimum_required(VERSION 3.25)
project(gunwale_fuzz LANGUAGES CXX)

set(root ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
include(${root}/cmake/Dependencies.cmake)
include_directories(${root}/include ${root}/src)
link_libraries(fmt::fmt-header-only nlohmann_json::nlohmann_json FastFloat::fast_float
               Iconv::Iconv libzip::zip ZLIB::ZLIB)
add_compile_options(-O1 -gline-tables-only -ffunction-sections)
add_compile_definitions(_GLIBCXX_ASSERTIONS)

# The linker drops what the parsers never call, and with it all need of a back end.
set(core dtype.cpp fail.cpp layout.cpp limits.cpp platform.cpp tensor.cpp threads.cpp)
list(TRANSFORM core PREPEND ${root}/src/core/)
add_library(gunwale_fuzz_core OBJECT ${core} ${root}/src/pairs/metric/table.cpp)

set(parsers
  array_choice.cpp
  bytes.cpp
  checksum.cpp
  csv/columns.cpp
  csv/layout.cpp
  csv/reader.cpp
  csv/records.cpp
  file.cpp
  index_manifest.cpp
  names.cpp
  npy.cpp
  npz.cpp
  resume_record.cpp
  safetensors.cpp
  stored_array.cpp
  text.cpp
  vecs.cpp
  zip_archive.cpp)
list(TRANSFORM parsers PREPEND ${root}/src/io/)
add_executable(gunwale_fuzz targets.cpp ${parsers})
set(sanitizers -fsanitize=fuzzer,address,undefined)
target_compile_options(gunwale_fuzz PRIVATE ${sanitizers} -fno-sanitize-recover=all)
target_link_options(gunwale_fuzz PRIVATE ${sanitizers} -Wl,--gc-sections)
target_link_libraries(gunwale_fuzz PRIVATE gunwale_fuzz_core)
