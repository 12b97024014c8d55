// Tables as people save them give the clean table's values.
#include <algorithm>
#include <cmath>
#include <random>

#include "files.hpp"
#include "io/bytes.hpp"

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
    if (i % 8 != 0) cell.insert(random() % cell.size(), 1, '.');
    if (i % 2 != 0) cell.insert(0, 1, '-');
    expected.push_back(std::strtod(cell.c_str(), nullptr));
    text += cell + (i % 4 == 3 ? '\n' : ';');
  }
  // Lines that end in CR alone are split into cells first, and the others are not.
  for (const auto& [from, to] : {std::pair{';', ';'}, {'.', ','}, {'\n', '\r'}, {',', '.'}}) {
    std::replace(text.begin(), text.end(), from, to);
    EXPECT_EQ(raw(read_all(*open(text))), raw(expected)) << from << to;
  }
}

TEST_F(Csv, ThreadsKeepTheOrderAndTheLineNumbers) {
  std::string text;
  Values expected;
  constexpr int kRows = 150'000;
  for (int row = 0; row < kRows; ++row) {
    const std::string cell = std::to_string(row) + ".5";
    if (row % 49'999 == 0) text += "# a comment\n";
    text += cell + ',' + (row % 70'001 == 0 ? "\"7\"" : "7") + "\n";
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
  for (const char* text : {"a,b\n1.5,-2\n3,4000.25\n", "# a,b\n1.5,-2\n#9,9\n3,4000.25\n",
                           "# he said, \"so\n# a b\n1.5 -2\n# 9 9\n3 4000.25\n",
                           "\xEF\xBB\xBF\"a\";\"b\"\n1.5;-2\n3;4000.25\n"}) {
    expect_table(text);
    EXPECT_EQ(open(text)->feature_names(), (Strings{"a", "b"})) << text;
    EXPECT_EQ(notes_, "") << text;
  }
}

TEST_F(Csv, TitlesAndUnitsAreSkippedWithANote) {
  for (const char* above : {"Report,\n,\n", "Report 2017\n\na,b\n", "Rows: 2\na,b\n", "a,b\nm,kg\n",
                            "Report, second run, final\n\n", "\"Best\" runs\n"}) {
    expect_table(above + "1.5,-2\n3,4000.25\n"s);
    EXPECT_NE(notes_.find("skipped line"), std::string::npos) << above;
  }
  expect_table("Rows,2,\nname,a,b\n,m,kg\nx,1.5,-2\ny,3,4000.25\n", {"x", "y"});
  EXPECT_NE(notes_.find("skipped line 1 and 1 more"), std::string::npos) << notes_;
}

TEST_F(Csv, Labels) {
  expect_table("x,1.5,-2\ny,3,4000.25\n", {"x", "y"});
  expect_table("name,a,b\nRoom 1,1.5,-2\nRoom 2,3,4000.25\n", {"Room 1", "Room 2"});
  expect_table("\"a,\"\"b\"\"\",1.5,-2\n\"c\r\nd\",3,4000.25\n", {"a,\"b\"", "c\r\nd"});
  expect_table("#f00,1.5,-2\n# note,1,2\n#0f0,3,4000.25\n", {"#f00", "#0f0"});
  expect_table("2 2\n\" 1.5 -2\n, 3 4000.25\n", {"\"", ","});
  expect_table("2024-01-01,1.5,-2\n2024-01-02,3,4000.25\n", {"2024-01-01", "2024-01-02"});
}

TEST_F(Csv, IndexesOfPandasAndR) {
  expect_table(",a,b\n7,1.5,-2\n9,3,4000.25\n", {"7", "9"});
  expect_table("\t0\t1\n7\t1.5\t-2\n9\t3\t4000.25\n", {"7", "9"});
  expect_table("Unnamed: 0,a,b\n0,1.5,-2\n1,3,4000.25\n", {"0", "1"});
  expect_table(",2019,2020\nx,1.5,-2\ny,3,4000.25\n", {"x", "y"});
  expect_table("\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3 4000.25\n", {"1", "2"});
}

TEST_F(Csv, AnEmptyMarginHoldsNoLabels) { expect_table(",,\n,a,b\n,1.5,-2\n,3,4000.25\n"); }

TEST_F(Csv, TotalsAreSkippedOnlyIfTheyAddUp) {
  expect_table("x,1.5,-2\ny,3,4000.25\nTotal,4.5,3998.25\n", {"x", "y"});
  EXPECT_NE(notes_.find("skipped line 3"), std::string::npos);
  EXPECT_EQ(open("x,1.5,-2\ny,3,4\ntotal,0,1\n")->rows(), 3);
}

TEST_F(Csv, Encodings) {
  expect_table("Jos\xE9 \x80,1.5,-2\ny,3,4000.25\n", {"José €", "y"});
  for (const bool big_endian : {false, true}) {
    const std::u16string text = u"é😀\t1.5\t-2\r\n酬\t3\t4000.25\r\n";
    expect_table(utf16(u'\uFEFF' + text, big_endian), {"é😀", "酬"});
    expect_table(utf16(text, big_endian), {"é😀", "酬"});
  }
}

TEST_F(Csv, OptionsSettleTheRest) {
  expect_table("0,1\n1.5,-2\n3,4000.25\n", {}, {.header = true});
  expect_table("n,a,2020\nx,1.5,-2\ny,3,4000.25\n", {"x", "y"}, {.header = true});
  expect_table("Report, final, 2nd\n1.5,-2\n3,4000.25\n", {}, {.header = false});
  EXPECT_EQ(open("0,1\n2.5,3.5\n", {.header = false})->rows(), 2);
  const std::string wide = "name,B,kind,a,gap\nx,-2,big,1.5,\ny,4000.25,small,3,\n";
  expect_table(wide, {"x", "y"}, {.columns = {"a", "b"}});
  expect_table(wide, {"x", "y"}, {.columns = {"4", "2-2"}});
  expect_table("id,a,b\n7,1.5,-2\n8,3,4000.25\n", {}, {.columns = {"2-"}});
}

TEST_F(Csv, AFirstRowThatMayBeAHeaderGetsANote) {
  const std::string below = "0.5,0.25,3\n0.75,0.5,1\n0.25,0.5,2\n0.5,0.75,2\n";
  for (const char* first :
       {"1,2,3\n", "400.5,410.5,420.5\n", "2024,2019,2014\n", "\"1\",\"0\",\"2\"\n"}) {
    EXPECT_EQ(open(first + below)->rows(), 5);
    EXPECT_NE(notes_.find("line 1 is read as data"), std::string::npos) << first;
    for (const bool header : {false, true}) {
      EXPECT_EQ(open(first + below, {.header = header})->rows(), header ? 4 : 5);
      EXPECT_EQ(notes_, "") << first;
    }
  }
  open("sample,10,20,50\nx,0.5,1,2\ny,3,4.5,1\n");
  EXPECT_NE(notes_.find("pass --header"), std::string::npos);
  for (const std::string& plain :
       {"0,0,0\n" + below, "0.1,0.2,0.3\n" + below, "1,2\n3,4\n5,6\n"s}) {
    open(plain);
    EXPECT_EQ(notes_, "") << plain;
  }
}

TEST_F(Csv, AColumnThatMayBeAnIdGetsANote) {
  const auto expect_advice = [&](const std::string& text, const Strings& columns,
                                 const std::string& advice) {
    const std::int64_t features = open(text)->features();
    EXPECT_NE(notes_.find(advice), std::string::npos) << text << notes_;
    EXPECT_LT(open(text, {.columns = columns})->features(), features);
    EXPECT_EQ(notes_, "") << text;
  };
  expect_advice("Id,a,b\n7,1,2\n", {"2-3"}, R"(column 1 ("Id") is read as a feature)");
  expect_advice("n,a,user_id,b,itemId\nx,1,7,2,9\n", {"2", "4"}, "--columns 2,4 leaves them out");
  expect_advice("a,b,\n.5,2,0\n.7,1,1\n", {"1-2"}, "column 3 is read as a feature");
  expect_advice("1,0.5,2\n2,0.25,1\n3,0.75,5\n", {"2-3"}, "--columns 2-3 leaves it out");
  expect_advice("case,a\n104,.5\n230,.2\n231,.7\n400,.1\n977,.3\n", {"2"}, "looks like an ID");
  for (const char* plain : {"acid,GRID\n1,2\n", "0,0\n1,1\n2,4\n", "x,y\n3,.5\n1,.2\n2,.7\n"}) {
    open(plain);
    EXPECT_EQ(notes_, "") << plain;
  }
}

TEST_F(Csv, LabelsThatAreTrueOrFalseGetANote) {
  expect_table("ok,a,b\nTrue,1.5,-2\nFALSE,3,4000.25\n", {"True", "FALSE"});
  EXPECT_NE(notes_.find(R"(column 1 ("ok") is read as labels)"), std::string::npos) << notes_;
}

TEST_F(Csv, TheAdviceForATextColumnWorks) {
  const std::string text = "id,a,kind,b\n7,1.5,big,-2\n8,3,small,4000.25\n";
  EXPECT_TRUE(throws(R"("big" is text; --columns 1-2,4 reads)", [&] { open(text); }));
  EXPECT_NE(notes_.find("--columns 2,4 leaves it out"), std::string::npos) << notes_;
  EXPECT_EQ(open(text, {.columns = {"1-2", "4"}})->features(), 3);
  expect_table(text, {}, {.columns = {"2", "4"}});
}

TEST_F(Csv, OneRowOrOneColumn) {
  EXPECT_EQ(open("1,2,3")->features(), 3);
  EXPECT_EQ(read_all(*open("height\n1.5\n2\n")), (Values{1.5, 2}));
  EXPECT_EQ(read_all(*open("0,1,2\n3,4,5\n")), (Values{0, 1, 2, 3, 4, 5}));
}

TEST_F(Csv, ARecordMayCrossTheBufferAtAnyByte) {
  const std::string tail = "\"a\"\"\r\nb\" ,1.5,-2\r\ny,3,4000.25\r\n";
  for (std::size_t inside = 1; inside <= tail.size(); ++inside) {
    const std::string text = std::string(kBufferBytes - inside - 1, ' ') + '\n' + tail;
    const auto file = open(text);
    EXPECT_EQ(read_all(*file), (Values{1.5, -2, 3, 4000.25})) << inside;
    EXPECT_EQ(labels(*file), (Strings{"a\"\r\nb", "y"})) << inside;
    EXPECT_TRUE(refuses("table.csv", text + "z,1,oops", "line 5, column 3")) << inside;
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
