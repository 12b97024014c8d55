// Tables as people save them give the clean table's values.
#include <algorithm>
#include <cmath>
#include <random>

#include "files.hpp"
#include "io/text.hpp"

namespace gunwale::io::test {
namespace {

using namespace std::string_literals;

class Csv : public FileTest {
 protected:
  std::shared_ptr<InputFile> open(const std::string& text, ReadOptions options = {}) {
    notes_.clear();
    options.note = [this](const std::string& note) { notes_ += note + '\n'; };
    return open_input(save("table.csv", text), options);
  }

  static Strings labels(InputFile& file) {
    Strings all;
    for (std::int64_t row = 0; file.has_labels() && row < file.rows(); ++row) {
      all.push_back(file.label(row));
    }
    return all;
  }

  /// Every table here holds the same two rows of two features.
  void expect_table(const std::string& text, const Strings& expected_labels = {},
                    const ReadOptions& options = {}) {
    SCOPED_TRACE(text);
    std::shared_ptr<InputFile> file;
    ASSERT_NO_THROW(file = open(text, options));
    EXPECT_EQ(file->dtype(), Dtype::float64);
    EXPECT_EQ(file->features(), 2);
    EXPECT_EQ(read_all(*file), (Values{1.5, -2, 3, 4000.25}));
    EXPECT_EQ(labels(*file), expected_labels);
  }

  std::string notes_;
};

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes = raw(std::vector<char16_t>(text.begin(), text.end()));
  for (std::size_t i = 0; big_endian && i < bytes.size(); i += 2) std::swap(bytes[i], bytes[i + 1]);
  return bytes;
}

TEST_F(Csv, SeparatorsQuotesAndLineEnds) {
  for (const char* text : {"1.5,-2\n3,4000.25\n", "1.5;-2\n3;4000.25", "1.5\t-2\r\n3\t4000.25\r\n",
                           "1.5|-2\r3|4000.25\r", "  1.5   -2 \n  3 \t 4000.25\n",
                           "1.5, -2\n3 , 4000.25\n", "\"1.5\",\"-2\"\n\"3\" , \"4000.25\"",
                           "1.5,-2,,\n3,4000.25,,\n,,,\n", "\n1.5,-2\n  \n,\n3,4000.25\n\n",
                           "sep=:\n1.5:-2\n3:4000.25\n", "```csv\n1.5,-2\n3,4000.25\n```\n"}) {
    expect_table(text);
  }
}

TEST_F(Csv, SpellingsOfNumbers) {
  for (const char* text :
       {"+1.5,−2\n3.,4.00025E+03\n", "1.5,\u00A0-2\n\uFEFF3,4000.25\u00A0\n", "1,5;-2\n3;4000,25\n",
        "1,5 -2\n3 4000,25\n", "\"1,5\",-2\n3,\"4000,25\"\n", "1.5,-2\n3,\"4,000.25\"\n",
        "1,5;-2\n3;4.000,25\n", "1,5;-2\n3;4\u00A0000,25\n", "1.5;-2\n3;4'000.25\n",
        "1,500\t-2\n3\t4000,25\n"}) {
    expect_table(text);
  }
  EXPECT_EQ(read_all(*open("1,234\t5\n0.5\t6\n")), (Values{1234, 5, 0.5, 6}));
  EXPECT_EQ(read_all(*open("1,234;5\n")), (Values{1.234, 5}));
  EXPECT_EQ(read_all(*open("16777217,0.1\n")), (Values{16777217, 0.1}));
  EXPECT_EQ(read_all(*open("1e-400,9007199254740994\n")), (Values{0, 0x1p53 + 2}));
  EXPECT_EQ(read_all(*open("ok,a\nTrue,FALSE\nfalse,true\n")), (Values{1, 0, 0, 1}));
  const Values special = read_all(*open("NaN,-inf\n1,2\n"));
  EXPECT_TRUE(std::isnan(special[0]));
  EXPECT_EQ(special[1], -std::numeric_limits<double>::infinity());
}

TEST_F(Csv, NumbersOfEveryLengthRoundAsStrtodDoes) {
  std::mt19937 random(1);
  std::string text;
  Values expected;
  for (int i = 0; i < 20'000; ++i) {
    std::string cell(1 + random() % 20, '0');
    for (char& digit : cell) digit = static_cast<char>('0' + random() % 10);
    if (i % 8 != 0 || cell.size() > 15) cell.insert(random() % cell.size(), 1, '.');
    if (i % 2 != 0) cell.insert(0, 1, '-');
    expected.push_back(std::strtod(cell.c_str(), nullptr));
    text += cell + (i % 4 == 3 ? '\n' : ';');
  }
  for (const auto& [from, to] : {std::pair{';', ';'}, {'.', ','}, {'\n', '\r'}, {',', '.'}}) {
    std::replace(text.begin(), text.end(), from, to);
    EXPECT_EQ(raw(read_all(*open(text, {.header = false}))), raw(expected)) << from << to;
  }
}

TEST_F(Csv, ThreadsKeepTheOrderAndTheLineNumbers) {
  std::string text;
  Values expected;
  constexpr int kRows = 150'000;
  for (int row = 0; row < kRows; ++row) {
    const std::string cell = std::to_string(row) + ".5";
    if (row % 49'999 == 0) text += "# a comment\n";
    text += cell + ',' + (row % 70'001 == 1 ? "\"7\"" : "7") + "\n";
    expected.insert(expected.end(), {row + 0.5, 7});
  }
  const std::string broken = text + "1.5,x\n" + text;
  for (const int threads : {1, 3}) {
    EXPECT_TRUE(read_all(*open(text, {.threads = threads})) == expected);
    try {
      open(broken, {.threads = threads});
      ADD_FAILURE() << "the bad cell was read";
    } catch (const IoError& error) {
      EXPECT_NE(std::string(error.what()).find("line 150005, column 2"), std::string::npos);
    }
  }
}

TEST_F(Csv, HeadersAndCommentsNeedNoNote) {
  for (const char* text :
       {"a,b\n1.5,-2\n3,4000.25\n", "# a,b\n1.5,-2\n# well, so\n3,4000.25\n",
        "#a b\n1.5 -2\n#end\n3 4000.25\n", "# he said, \"so\n# a b\n1.5 -2\n# 9 9\n3 4000.25\n",
        "\xEF\xBB\xBF\"a\";\"b\"\n1.5;-2\n3;4000.25\n"}) {
    expect_table(text);
    EXPECT_EQ(open(text)->feature_names(), (Strings{"a", "b"})) << text;
    EXPECT_EQ(notes_, "") << text;
  }
}

TEST_F(Csv, TitlesAreSkippedWithANote) {
  for (const char* above :
       {"Report,\n,\n", "Report 2017\n\na,b\n", "Rows: 2\na,b\n", "Report, final\n\na,b\n",
        "Report, second run, final\n\n", "\"Best\" runs\n"}) {
    expect_table(above + "1.5,-2\n3,4000.25\n"s);
    EXPECT_NE(notes_.find("skipped line 1 above"), std::string::npos) << above;
  }
  expect_table("Rows,2,\nBody,Size,\nname,a,b\nx,1.5,-2\ny,3,4000.25\n", {"x", "y"});
  EXPECT_NE(notes_.find("skipped line 2 above"), std::string::npos) << notes_;
  expect_table("Sales 2024\nn\ta\tb\nRoom 1\t1.5\t-2\nRoom 2\t3\t4000.25\n", {"Room 1", "Room 2"});
  EXPECT_EQ(open("My points\na b\n1.5 -2\n")->feature_names(), (Strings{"a", "b"}));
}

TEST_F(Csv, ARowOfEmptyCellsIsSkippedWithANote) {
  expect_table("a,b\n,\n1.5,-2\n3,4000.25\n");
  EXPECT_NE(notes_.find("skipped line 2"), std::string::npos) << notes_;
}

TEST_F(Csv, ALineWithTheTablesShapeIsARow) {
  for (const std::string label : {"#2 Pencil", "# Setup", "#", "#N/A", "```", "Total", "sep=;"}) {
    expect_table("song,a,b\n" + label + ",1.5,-2\ny,3,4000.25\n", {label, "y"});
    expect_table("x,1.5,-2\n# a comment\n" + label + ",3,4000.25\n", {"x", label});
  }
  expect_table("#f00,1.5,-2\n# note, 1\n#0f0,3,4000.25\n", {"#f00", "#0f0"});
  expect_table("the 1.5 -2\n# 3 4000.25\n", {"the", "#"});
}

TEST_F(Csv, Labels) {
  expect_table("x,1.5,-2\ny,3,4000.25\n", {"x", "y"});
  expect_table("name,a,b\nRoom 1,1.5,-2\nRoom 2,3,4000.25\n", {"Room 1", "Room 2"});
  expect_table("\"a,\"\"b\"\"\",1.5,-2\n\"c\r\nd\",3,4000.25\n", {"a,\"b\"", "c\r\nd"});
  expect_table("2 2\n\" 1.5 -2\n, 3 4000.25\n", {"\"", ","});
  expect_table("2024-01-01,1.5,-2\n2024-01-02,3,4000.25\n", {"2024-01-01", "2024-01-02"});
  expect_table("\"x,1.5,-2\n\"y\",3,4000.25\n", {"\"x", "y"});
  EXPECT_EQ(labels(*open("a,town\n1,Ash\n1,Elm\n2,Oak\n")), (Strings{"Ash", "Elm", "Oak"}));
}

TEST_F(Csv, IndexesOfPandasAndR) {
  expect_table(",a,b\n7,1.5,-2\n9,3,4000.25\n", {"7", "9"});
  expect_table("\t0\t1\n7\t1.5\t-2\n9\t3\t4000.25\n", {"7", "9"});
  expect_table("Unnamed: 0,a,b\n0,1.5,-2\n1,3,4000.25\n", {"0", "1"});
  expect_table(",2019,2020\nx,1.5,-2\ny,3,4000.25\n", {"x", "y"});
  expect_table("\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3 4000.25\n", {"1", "2"});
  for (const char* text : {"a b\n1 1.5 -2\n2 3 4000.25\n", "a\tb\n1\t1.5\t-2\n2\t3\t4000.25\n",
                           "a,b\n1,1.5,-2\n2,3,4000.25\n", "id,0,1\n1,1.5,-2\n2,3,4000.25\n",
                           ",id,a,b\n0,1,1.5,-2\n1,2,3,4000.25\n"}) {
    expect_table(text, {"1", "2"});
  }
}

TEST_F(Csv, AnEmptyMarginHoldsNoLabels) { expect_table(",,\n,a,b\n,1.5,-2\n,3,4000.25\n"); }

TEST_F(Csv, AColumnNamedAsAnIdIsTheLabels) {
  for (const std::string id :
       {"id", "ID", "user_id", "Sample ID", "userId", "index", "No.", "uuid"}) {
    expect_table(id + ",a,b\n7,1.5,-2\n912,3,4000.25\n", {"7", "912"});
    expect_table("a," + id + ",b\n1.5,9007199254740993,-2\n3,8,4000.25\n",
                 {"9007199254740993", "8"});
  }
  expect_table("acid,GRID\n1.5,-2\n3,4000.25\n");
}

TEST_F(Csv, AnyEncodingThatIsNamed) {
  expect_table("Jos\xE9 \x80,1.5,-2\ny,3,4000.25\n", {"José €", "y"}, {.encoding = "windows-1252"});
  expect_table("\xC4\xF3\xE1,1.5,-2\ny,3,4000.25\n", {"Дуб", "y"}, {.encoding = "windows-1251"});
  // The padding puts the halves of a surrogate pair in two reads.
  const std::u16string text =
      u'\uFEFF' + std::u16string(kBufferBytes / 8 - 3, u' ') + u"é😀\t1.5\t-2\r\n酬\t3\t4000.25\r\n";
  expect_table(utf16(text, false), {"é😀", "酬"}, {.encoding = "utf-16"});
  expect_table(utf16(text, true), {"é😀", "酬"}, {.encoding = "utf-16be"});
}

TEST_F(Csv, OptionsSettleTheRest) {
  expect_table("0,1\n1.5,-2\n3,4000.25\n", {}, {.header = true});
  expect_table("n,a,2020\nx,1.5,-2\ny,3,4000.25\n", {"x", "y"}, {.header = true});
  expect_table("Report, final, 2nd\n1.5,-2\n3,4000.25\n", {}, {.header = false});
  EXPECT_EQ(open("0,1\n2.5,3.5\n", {.header = false})->rows(), 2);
  const std::string wide = "name,B,kind,a,gap\nx,-2,big,1.5,\ny,4000.25,small,3,\n";
  expect_table(wide, {"x", "y"}, {.columns = {"a", "b"}});
  expect_table(wide, {"x", "y"}, {.columns = {"4", "2-2"}});
  const std::string sku = "sku,a,b\n7,1.5,-2\n8,3,4000.25\n";
  expect_table(sku, {}, {.columns = {"2-"}});
  expect_table(sku, {"7", "8"}, {.id_column = "SKU"});
  EXPECT_EQ(open(sku, {.columns = {"1-"}})->features(), 3);
  expect_table("1.5,-2,x\n3,4000.25,x\n", {"x", "x"}, {.id_column = "3"});
  expect_table("1.5:-2\n3:4000.25\n", {}, {.delimiter = ':'});
  expect_table("a,b\nm,kg\n1.5,-2\n3,4000.25\n", {}, {.skip_rows = 2});
  expect_table("1 2\r\n\r\n9,9\r\n1.5,-2\n3,4000.25\n", {}, {.skip_rows = 3});
  EXPECT_EQ(read_all(*open("1,5\n2,05\n", {.decimal = ','})), (Values{1.5, 2.05}));
  EXPECT_EQ(read_all(*open("1,5\n2,05\n", {.delimiter = ','})), (Values{1, 5, 2, 5}));
  EXPECT_EQ(read_all(*open("1.234;5\n", {.decimal = '.'})), (Values{1.234, 5}));
  EXPECT_EQ(read_all(*open("1.234;5\n", {.decimal = ','})), (Values{1234, 5}));
}

TEST_F(Csv, PlainTablesKeepEveryRowAndColumn) {
  for (const auto& [text, values] : std::vector<std::pair<std::string, Values>>{
           {"1,5\n2,15\n3,75\n", {1, 5, 2, 15, 3, 75}},
           {"1,2,3\n4,5,6\n7,8,10\n", {1, 2, 3, 4, 5, 6, 7, 8, 10}},
           {"0,0\n0.5,1\n2,0.25\n", {0, 0, 0.5, 1, 2, 0.25}},
           {"0\n1\n3\n", {0, 1, 3}},
           {"x,y\n7,0\n912,1\n8,50\n", {7, 0, 912, 1, 8, 50}},
           {"1 2,5\n1 3,5\n", {1, 2.5, 1, 3.5}}}) {
    EXPECT_EQ(read_all(*open(text)), values) << text;
  }
}

TEST_F(Csv, TheDecimalMarkMayFirstShowFarDown) {
  std::string whole;
  for (int row = 0; row < 20'000; ++row) whole += "1;1\n";
  EXPECT_EQ(read_all(*open(whole + "1,234;2,5\n")).back(), 2.5);
  EXPECT_EQ(read_all(*open(whole + "1.234;2.5\n")).back(), 2.5);
}

TEST_F(Csv, LabelsThatSpanLinesSurviveThreads) {
  std::string text;
  constexpr int kRows = 60'000;
  for (int row = 0; row < kRows; ++row) text += "\"a\nb,1\nc\"," + std::to_string(row) + ",0.5\n";
  const auto file = open(text, {.threads = 3});
  const Values values = read_all(*file);
  ASSERT_EQ(file->rows(), kRows);
  for (int row = 0; row < kRows; ++row) ASSERT_EQ(values[2 * row], row);
  EXPECT_EQ(labels(*file), Strings(kRows, "a\nb,1\nc"));
}

TEST_F(Csv, TablesArePairedByName) {
  const auto queries = open("height,weight,x,X\n1,2,3,4\n");
  const auto paired = [&](const std::string& text) { return pair_by_name(*queries, open(text)); };
  const auto base = paired("n,X,Weight,x,HEIGHT\nr,4,2,3,1\ns,8,6,7,5\n");
  EXPECT_EQ(read_all(*base), (Values{1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_EQ(base->feature_names(), (Strings{"HEIGHT", "Weight", "x", "X"}));
  EXPECT_EQ(labels(*base), (Strings{"r", "s"}));
  EXPECT_EQ(read_all(*paired("4,3,2,1\n")), (Values{4, 3, 2, 1}));
  EXPECT_TRUE(throws("\"weight\" has no match", [&] { paired("age,height,x,X\n1,2,3,4\n"); }));
  EXPECT_TRUE(throws("\"X\" has no match", [&] { paired("height,weight,x\n1,2,3\n"); }));
  EXPECT_TRUE(throws("\"z\" has no match", [&] { paired("height,weight,x,X,z\n1,2,3,4,5\n"); }));
}

TEST_F(Csv, OneRowOrOneColumn) {
  EXPECT_EQ(open("1,2,3")->features(), 3);
  EXPECT_EQ(read_all(*open("height\n1.5\n2\n")), (Values{1.5, 2}));
}

TEST_F(Csv, ARecordMayCrossTheBufferAtAnyByte) {
  const std::string tail = "\"a\"\"\r\nb\" ,1.5,-2\r\ny,3,4000.25\r\n";
  for (std::size_t inside = 1; inside <= tail.size(); ++inside) {
    // One thread takes 512 KiB at a time.
    const std::string text = std::string((512 << 10) - inside - 1, ' ') + '\n' + tail;
    const auto file = open(text, {.threads = 1});
    EXPECT_EQ(read_all(*file), (Values{1.5, -2, 3, 4000.25})) << inside;
    EXPECT_EQ(labels(*file), (Strings{"a\"\r\nb", "y"})) << inside;
    EXPECT_TRUE(refuses("table.csv", text + "z,1,oops", "line 5, column 3", {.threads = 1}))
        << inside;
  }
}

TEST_F(Csv, LargeTablesSpillAndReadInAnyOrder) {
  constexpr std::int64_t kRows = 150'000;
  static_assert(kRows * sizeof(double) > Spool::kHeldBytes);
  std::string text;
  for (std::int64_t i = 0; i < kRows; ++i) {
    text += "label" + std::to_string(i) + ";" + std::to_string(i) + ",5\n";
  }
  const auto file = open(text);
  ASSERT_EQ(file->rows(), kRows);
  for (const std::int64_t row : {kRows - 1, std::int64_t{0}, kRows / 2}) {
    EXPECT_EQ(read_rows(*file, row, 1), Values{row + 0.5});
    EXPECT_EQ(file->label(row), "label" + std::to_string(row));
  }
  const Values all = read_all(*file);
  for (std::int64_t i = 0; i < kRows; ++i) ASSERT_EQ(all[i], i + 0.5);
  EXPECT_TRUE(throws<OutOfRange>("outside", [&] { file->label(kRows); }));
}

}  // namespace
}  // namespace gunwale::io::test
