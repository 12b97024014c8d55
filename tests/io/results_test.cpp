// The sinks: their formats, and that only a complete result takes the name.
#include <cmath>

#include "files.hpp"
#include "io/output.hpp"

namespace gunwale::io::test {
namespace {

namespace fs = std::filesystem;

Tensor floats(const std::vector<float>& values) {
  return Tensor::from_values(values, {std::ssize(values)});
}

Tensor integers(const std::vector<std::int64_t>& values) {
  return Tensor::from_values(values, {std::ssize(values)});
}

class Results : public FileTest {
 protected:
  std::string table(const Shape& shape, const Tensor& values, const WriteOptions& options = {}) {
    const auto file = create_distance_file(path("out.csv"), options);
    file->begin(shape, values.dtype());
    file->write(0, values.slice(0, 0, 1));
    file->write(1, values.slice(0, 1, values.numel()));
    file->commit();
    return content("out.csv");
  }

  WriteOptions labelled(const std::string& text) { return {open_input(save("in.csv", text))}; }
};

TEST_F(Results, NpyTakesRunsInAnyOrder) {
  const auto file = create_distance_file(path("out.npy"));
  EXPECT_FALSE(file->sequential());
  file->begin({2, 2}, Dtype::bfloat16);
  file->write(3, floats({4}).to(Dtype::bfloat16));
  file->write(0, floats({1, 2.5, 3}).to(Dtype::bfloat16));
  EXPECT_THROW(file->write(4, floats({5}).to(Dtype::bfloat16)), OutOfRange);
  file->commit();
  const auto saved = open_input(path("out.npy"));
  EXPECT_EQ(saved->dtype(), Dtype::float32);
  EXPECT_EQ(read_all(*saved), (Values{1, 2.5, 3, 4}));
}

TEST_F(Results, TextHasTheShortestDigitsOfItsType) {
  const Tensor values = floats({0.1F, 1000, -NAN, INFINITY});
  for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16, Dtype::float32}) {
    EXPECT_EQ(table({2, 2}, values.to(dtype)), "0.1,1000\nnan,inf\n") << to_string(dtype);
  }
  EXPECT_EQ(table({2}, Tensor::from_values<double>({0.1 + 0.2, 1e-300}, {2})),
            "0.30000000000000004\n1e-300\n");
}

TEST_F(Results, LabelsNameRowsAndAreNeverFormulas) {
  const WriteOptions options = labelled("=1+1,1\n\"a,\"\"b\",2\n-5,3\n@x,4\n");
  EXPECT_EQ(table({6}, floats({1, 2, 3, 4, 5, 6}), options),
            "first,second,distance\n'=1+1,\"a,\"\"b\",1\n'=1+1,-5,2\n'=1+1,'@x,3\n"
            "\"a,\"\"b\",-5,4\n\"a,\"\"b\",'@x,5\n-5,'@x,6\n");
  WriteOptions mixed = labelled("x,1\ny,2\n");
  mixed.base = open_input(save("plain.csv", "1\n2\n"));
  EXPECT_EQ(table({2, 2}, floats({1, 2, 3, 4}), mixed), ",0,1\nx,1,2\ny,3,4\n");
}

TEST_F(Results, WhiteSpaceHidesNoFormula) {
  for (const std::string label : {"\n=1+1", "\r\n +A1", "\v-A1", "\u00A0@x", "＝1", "-inf"}) {
    const std::string cell = label.find('\n') == label.npos ? "'" + label : "\"'" + label + '"';
    const WriteOptions options{
        open_input(save("in.csv", "n,a\n\"" + label + "\",1\n"), {.id_column = "n"})};
    const auto file = create_distance_file(path("out.csv"), options);
    file->begin({1, 1}, Dtype::float32);
    file->write(0, floats({0}));
    file->commit();
    EXPECT_EQ(content("out.csv"), (',' + cell).append("\n").append(cell).append(",0\n"));
  }
}

TEST_F(Results, PairsSkipQueriesWithNoNeighbours) {
  const auto file = create_pair_file(path("out.tsv"), labelled("x,1\ny,2\nz,3\n"));
  file->begin(Dtype::float32);
  file->write(1, integers({0, 0, 2}), integers({0, 1}), floats({2, 1}));
  file->commit();
  EXPECT_EQ(content("out.tsv"), "query\tneighbor\tdistance\nz\tx\t2\nz\ty\t1\n");
}

TEST_F(Results, AnIncompleteResultReplacesNothing) {
  for (const char* name : {"out.npy", "out.csv"}) {
    auto file = create_distance_file(save(name, "old"));
    file->begin({2}, Dtype::float32);
    file->write(0, floats({1}));
    EXPECT_TRUE(throws<InvalidArgument>("incomplete", [&] { file->commit(); }));
    file.reset();
    EXPECT_EQ(content(name), "old");
  }
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Results, EitherKindOfDraftAppearsOnCommitOnly) {
  for (const Output::Draft draft : {Output::Draft::unnamed, Output::Draft::hidden}) {
    save("out", "old");
    Output(path("out"), {}, draft).append("dropped");
    EXPECT_EQ(file_count(), 1);
    Output output(path("out"), {}, draft);
    output.append("new");
    EXPECT_EQ(content("out"), "old");
    output.commit();
    EXPECT_EQ(content("out"), "new");
    EXPECT_EQ(file_count(), 1);
  }
}

TEST_F(Results, ReplacingKeepsLinksAndPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(save("real.csv", "old"), kPrivate);
  fs::create_symlink("real.csv", path("out.csv"));
  EXPECT_EQ(table({2}, floats({1, 2})), "1\n2\n");
  EXPECT_TRUE(fs::is_symlink(path("out.csv")));
  EXPECT_EQ(fs::status(path("real.csv")).permissions(), kPrivate);
}

TEST_F(Results, FaultsAreFoundBeforeTheWork) {
  const WriteOptions options = labelled("1,2\n");
  fs::create_hard_link(path("in.csv"), path("same.csv"));
  EXPECT_TRUE(throws("also the input", [&] { create_pair_file(path("same.csv"), options); }));
  EXPECT_TRUE(throws("No such file", [&] { create_pair_file(path("absent/out.csv")); }));
  fs::create_directory(path("folder.csv"));
  EXPECT_TRUE(throws("directory", [&] { create_pair_file(path("folder.csv")); }));
  EXPECT_TRUE(throws<InvalidArgument>(".npz, .csv", [&] { create_neighbor_file(path("a.npy")); }));

  constexpr std::int64_t kHuge = std::int64_t{1} << 28;
  for (const char* name : {"out.npy", "out.csv"}) {
    EXPECT_TRUE(throws("not enough disk space", [&] {
      create_distance_file(path(name))->begin({kHuge, kHuge}, Dtype::float32);
    }));
  }
  EXPECT_TRUE(throws("not enough disk space", [&] {
    create_neighbor_file(path("out.npz"))->begin(kHuge, kHuge, Dtype::float32);
  }));
}

}  // namespace
}  // namespace gunwale::io::test
