// The binary formats. tests/cli checks them against the files that NumPy and safetensors write.
#include <numeric>

#include "files.hpp"

namespace gunwale::io::test {
namespace {

using ArrayFiles = FileTest;

TEST_F(ArrayFiles, NpyRowsInAnyOrder) {
  const auto file = open_input(save("a.npy", npy("<f4", "3L, 2L", raw<float>({1, 2, 3, 4, 5, 6}))));
  EXPECT_EQ(read_rows(*file, 2, 1), (Values{5, 6}));
  EXPECT_EQ(read_rows(*file, 0, 2), (Values{1, 2, 3, 4}));
  EXPECT_EQ(read_rows(*file, 3, 0), Values{});
  EXPECT_THROW(read_rows(*file, 2, 2), OutOfRange);
  EXPECT_THROW(file->read(0, Tensor::empty({1, 2}, Dtype::float16)), InvalidArgument);
}

TEST_F(ArrayFiles, UnsignedTypesKeepTheirLargestValues) {
  const auto read = [&](const std::string& type, const std::string& data) {
    return read_all(*open_input(save("a.npy", npy(type, "1, 2", data))));
  };
  EXPECT_EQ(read(">u2", raw<std::uint16_t>({0xFFFF, 0x0100})), (Values{65535, 1}));
  EXPECT_EQ(read("<u4", raw<std::uint32_t>({0xFFFFFFFF, 1})), (Values{4294967295.0, 1}));
  EXPECT_EQ(read("|b1", raw<std::uint8_t>({7, 0})), (Values{1, 0}));
}

TEST_F(ArrayFiles, Uint64IsExactOrRefused) {
  constexpr std::int64_t kOdd = (std::int64_t{1} << 60) + 1;
  const auto file = open_input(save("a.npy", npy("<u8", "2, 1", raw<std::int64_t>({kOdd, -1}))));
  const Tensor row = Tensor::empty({1, 1}, file->dtype());
  file->read(0, row);
  EXPECT_EQ(row.to_vector<std::int64_t>()[0], kOdd);
  EXPECT_TRUE(throws("row 1 holds 18446744073709551615", [&] { file->read(1, row); }));
}

TEST_F(ArrayFiles, ColumnMajorAcrossPanels) {
  constexpr std::int64_t kRows = 5000;
  constexpr std::int64_t kFeatures = 19;
  Values stored(kRows * kFeatures);
  std::iota(stored.begin(), stored.end(), 0);
  const auto file = open_input(
      save("a.npy", npy(R"({"shape":(5000,19),"fortran_order":True,"descr":"<f8"})", raw(stored))));
  const Values rows = read_rows(*file, 7, kRows - 7);
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    ASSERT_EQ(rows[i], stored[i % kFeatures * kRows + 7 + i / kFeatures]);
  }
}

TEST_F(ArrayFiles, NpyFaults) {
  EXPECT_TRUE(refuses("a.npy", npy("|O", "1, 1", "12345678"), "pickled objects"));
  EXPECT_TRUE(refuses("a.npy", npy("<U3", "1, 1", ""), "dtype \"<U3\" is not supported"));
  EXPECT_TRUE(refuses("a.npy", npy("{'descr': [('a', '<f4')]}", ""), "named fields"));
  EXPECT_TRUE(refuses("a.npy", npy("{'descr': '<f4'}", ""), "lacks"));
  EXPECT_TRUE(refuses("a.npy", npy("<f4", "1,", "1234"), "two axes"));
  EXPECT_TRUE(refuses("a.npy", npy("<f4", "-1, 2", ""), "expected a size"));
  EXPECT_TRUE(refuses("a.npy", npy("<f4", "2, 2", "1234"), "promises 16 bytes"));
  EXPECT_TRUE(refuses("a.npy", npy("<f4", "1, 1", "12345678"), "4 bytes follow the array"));
  EXPECT_TRUE(refuses("a.npy", npy("<f8", "4294967296, 4294967296", ""), "promises"));
  EXPECT_TRUE(refuses("a.npy", std::string("\x93NUMPY\2\0\xFF\xFF\xFF\xFF", 12), "the limit is 1"));
  EXPECT_TRUE(refuses("a.npy", "1,2\n3,4\n", "not a .npy file"));
}

TEST_F(ArrayFiles, SafetensorsByName) {
  const std::string file =
      save("a:b.safetensors",
           safetensors(R"({"__metadata__":{"shape":"x"},)"
                       R"("m.w:0":{"dtype":"BF16","shape":[1,2],"data_offsets":[2,6]},)"
                       R"("bias":{"dtype":"F8_E4M3","shape":[1,2],"data_offsets":[0,2]}})",
                       raw<std::uint16_t>({0, 0x3F80, 0xC020})));
  const auto weights = open_input(file + ":m.w:0");
  EXPECT_EQ(weights->dtype(), Dtype::bfloat16);
  EXPECT_EQ(weights->path(), file);
  EXPECT_EQ(read_all(*weights), (Values{1, -2.5}));
  EXPECT_TRUE(throws("NAME from \"m.w:0\", \"bias\"", [&] { open_input(file); }));
  EXPECT_TRUE(throws("did you mean \"m.w:0\"", [&] { open_input(file + ":w"); }));
  EXPECT_TRUE(throws("\"F8_E4M3\" is not supported", [&] { open_input(file + ":bias"); }));
}

TEST_F(ArrayFiles, SafetensorsFaults) {
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return safetensors(
        R"({"w":{"dtype":"F32","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}}",
        "1234");
  };
  const std::string name = "a.safetensors";
  EXPECT_TRUE(refuses(name, entry("1,2", "0,4"), "do not span"));
  EXPECT_TRUE(refuses(name, entry("1,2", "0,8"), "promises 8 bytes"));
  EXPECT_TRUE(refuses(name, entry("1,-1", "0,4"), "not a list of sizes"));
  EXPECT_TRUE(refuses(name, entry("[[[[[[[[1]]]]]]]]", "0,4"), "nests deeper"));
  EXPECT_TRUE(refuses(name, safetensors("{\"w\":", ""), "not valid JSON"));
  EXPECT_TRUE(refuses(name, raw<std::uint64_t>({1ULL << 40U, 0}), "the limit is 16"));
}

TEST_F(ArrayFiles, Vecs) {
  const std::string two = raw<std::int32_t>({2});
  EXPECT_EQ(read_all(*open_input(save("a.bvecs", two + "\1\xFF" + two + "\3\4"))),
            (Values{1, 255, 3, 4}));
  EXPECT_TRUE(refuses("a.ivecs", raw<std::int32_t>({1, 5, 2, 6}), "row 1 has 2 features"));
  EXPECT_TRUE(refuses("a.fvecs", two + "1234", "no whole number of rows"));
  EXPECT_TRUE(refuses("a.fvecs", raw<std::int32_t>({-1}), "claims -1 features"));
}

TEST_F(ArrayFiles, OtherFormatsAreNamed) {
  EXPECT_TRUE(refuses("a.npy", "\x80\4\x95 pickled", "pickle"));
  EXPECT_TRUE(refuses("a.csv.gz", "\x1F\x8B\x08", "gzip"));
  EXPECT_TRUE(refuses("a.safetensors", "version https://git-lfs.github.com/spec/v1", "Git LFS"));
  EXPECT_TRUE(throws("No such file", [&] { open_input(path("absent.npy")); }));
  EXPECT_TRUE(throws("Is a directory", [&] { open_input(path("")); }));
  EXPECT_TRUE(throws("drop :x", [&] { open_input(save("a.csv", "1,2\n") + ":x"); }));
}

TEST_F(ArrayFiles, AFileThatChangesIsAnError) {
  const std::string name = save("a.npy", npy("<f4", "2, 1", raw<float>({1, 2})));
  const auto rewritten = open_input(name);
  std::filesystem::last_write_time(name,
                                   std::filesystem::last_write_time(name) + std::chrono::hours(1));
  EXPECT_TRUE(throws("changed while", [&] { read_all(*rewritten); }));

  const auto shrunk = open_input(name);
  std::filesystem::resize_file(name, std::filesystem::file_size(name) - 1);
  EXPECT_TRUE(throws("shrank", [&] { read_all(*shrunk); }));
}

}  // namespace
}  // namespace gunwale::io::test
