target_sources(gunwale PRIVATE
  array_choice.cpp
  bytes.cpp
  checksum.cpp
  columnar.cpp
  create_result.cpp
  csv/columns.cpp
  csv/layout.cpp
  csv/reader.cpp
  csv/records.cpp
  file.cpp
  index_manifest.cpp
  label_file.cpp
  names.cpp
  npy.cpp
  npz.cpp
  numpy_sinks.cpp
  open_input.cpp
  output.cpp
  resume_record.cpp
  safetensors.cpp
  saved_work.cpp
  stored_array.cpp
  text.cpp
  text_results/sinks.cpp
  text_results/writer.cpp
  vecs.cpp
  zip_archive.cpp
  zip_records.cpp)
target_link_libraries(gunwale PRIVATE
  Iconv::Iconv libzip::zip ZLIB::ZLIB $<BUILD_INTERFACE:FastFloat::fast_float>)
