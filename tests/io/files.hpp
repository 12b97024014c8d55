// A folder per test, and small files of each format built byte by byte.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "gunwale/io.hpp"

namespace gunwale::io::test {

using Values = std::vector<double>;
using Strings = std::vector<std::string>;

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string npy(const std::string& header, const std::string& data) {
  return std::string("\x93NUMPY\1\0", 8) +
         raw<std::uint16_t>({static_cast<std::uint16_t>(header.size())}) + header + data;
}

inline std::string npy(const std::string& type, const std::string& shape, const std::string& data) {
  return npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }", data);
}

inline std::string safetensors(const std::string& header, const std::string& data) {
  return raw<std::uint64_t>({header.size()}) + header + data;
}

inline Values read_rows(InputFile& file, std::int64_t first, std::int64_t count) {
  const Tensor block = Tensor::empty({count, file.features()}, file.dtype());
  file.read(first, block);
  return block.to_vector<double>();
}

inline Values read_all(InputFile& file) { return read_rows(file, 0, file.rows()); }

/// Passes if `work` throws `Exception` with `part` in its message.
template <class Exception = IoError, class Work>
testing::AssertionResult throws(const std::string& part, Work&& work) {
  try {
    work();
  } catch (const Exception& error) {
    if (std::string(error.what()).find(part) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "wanted \"" << part << "\" in: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown; wanted \"" << part << '"';
}

class FileTest : public testing::Test {
 protected:
  void SetUp() override { make_folder(std::filesystem::temp_directory_path()); }

  void make_folder(const std::filesystem::path& parent) {
    std::string pattern = parent / "gunwale-test-XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    folder_ = pattern;
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string path(const std::string& name) const { return folder_ / name; }

  std::string save(const std::string& name, const std::string& content) {
    std::filesystem::remove(path(name));
    std::ofstream(path(name), std::ios::binary) << content;
    return path(name);
  }

  [[nodiscard]] std::string content(const std::string& name) const {
    std::ifstream file(path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  [[nodiscard]] std::ptrdiff_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(folder_), {});
  }

  testing::AssertionResult refuses(const std::string& name, const std::string& content,
                                   const std::string& part, const ReadOptions& options = {}) {
    return throws(part, [&] { read_all(*open_input(save(name, content), options)); });
  }

 private:
  std::filesystem::path folder_;
};

}  // namespace gunwale::io::test
