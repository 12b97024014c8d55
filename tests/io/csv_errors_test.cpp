// A broken or ambiguous table gets a message with the place and the cause.
#include "files.hpp"
#include "io/csv/table.hpp"

namespace gunwale::io::test {
namespace {

class CsvErrors : public FileTest {
 protected:
  void expect(const std::string& text, const std::string& part, const ReadOptions& options = {}) {
    EXPECT_TRUE(refuses("table.csv", text, part, options)) << text.substr(0, 200);
  }
};

TEST_F(CsvErrors, AnEmptyCellIsNeverZero) {
  expect("1,2,3\n4,,6\n", R"(table.csv: line 2, column 2: "" is no value)");
  expect("1,2,\n4,5,6\n", R"(line 1, column 3: "" is no value)");
  expect(",2,3\n4,5,6\n7,8,9\n", "line 1");
  expect("1\t\t3\n4\t5\t\n", R"(line 1, column 2: "" is no value)");
  expect("a,b,c\n1,2,\n4,5,\n", R"(line 2, column 3 ("c"): "" is no value)");
  expect("n,a,b\nx,,\ny,1,2\n", R"(line 2, column 2 ("a"): "" is no value)");
  expect("x\n1.5\n\"\"\n2\n", R"(line 3, column 1 ("x"): "" is no value)");
}

TEST_F(CsvErrors, ADamagedFirstRowIsNoTitleOrHeader) {
  expect("about 1,2\n3,4\n5,6\n", R"(line 1, column 1: "about 1" is no number)");
  for (const std::string first : {"NA,NA", "-,-", "#DIV/0!,2", "#N/A,#N/A", "7", "1.5;2"}) {
    expect(first + "\n3,4\n5,6\n", "line 1, column 1");
  }
  for (const std::string first : {"Ash,,", "Ash,NA,NA", "Ash,1", ",1.5,-2"}) {
    expect(first + "\nElm,3,4.5\nOak,1,2\n", "line 1, column");
  }
  expect("n,a,b\nx,one,two\ny,1,2\nz,3,4\n", "line 2, column 2");
  expect(",a,b\nx,one,two\ny,1,2\nz,3,4\n", "line 2, column 2");
  expect("a,b\nm,kg\n1,2\n3,4\n", "\"m\" is no number; see --header, --skip-rows");
  expect("1,2\n\nx,y,z\n1,2,3\n4,5,6\n", "line 1, column 1: \"1\" stands above the header");
}

TEST_F(CsvErrors, ADamagedRowIsNoComment) {
  for (const std::string row : {"#3,4", "# 3,4", "#N/A,#N/A", "#####,4"}) {
    expect("1,2\n" + row + "\n5,6\n7,8\n", "line 2, column 1");
  }
  for (const std::string row : {"#2 Pencil,3,", "#2 Pencil,3", "# Setup,NA,4", "#x,one,two"}) {
    expect("a,1,2\n" + row + "\nb,4,5\n", "line 2, column");
  }
  expect("1\n#DIV/0!\n2\n", "line 2, column 1");
}

TEST_F(CsvErrors, TotalsAreNeitherDataNorDropped) {
  expect("x,1.5,-2\ny,3,4\nTotal,4.5,2\n", R"(line 3, column 1: "Total" sums the rows above)");
  expect("id,a\n1,2\n5,3\n,5\n", "line 4, column 1");
}

TEST_F(CsvErrors, CellsThatAreNoNumbers) {
  expect("1,2\n3,4x\n5,6\n", "line 2, column 2: \"4x\" is no number");
  expect("1,2\n3,1e999\n", "\"1e999\" does not fit float64");
  expect("1,2\n3,9007199254740993\n", "\"9007199254740993\" does not fit float64");
  for (const std::string cell : {"$1", "12%", "(4)", "70 kg", "1.5kg", "<0.1"}) {
    expect("a,b\n" + cell + ",2\n", '"' + cell + "\" is no plain number");
  }
  expect("1,2\n3,+-4\n5,6\n", "line 2, column 2");
  expect("1,2\n3,\x1B[2J\n5,6\n", "\"\\x1b[2J\"");
  expect("1,2,Iris setosa,4\n3,4,Iris setosa,5\n", "line 1, column 3: \"Iris setosa\" is text");
  expect("a,b\n1,2\na,b\n3,4\n", R"(line 3, column 1 ("a"): "a" is no number)");
  expect("1,2,Room 5\n3,4,Room 6\n", "--columns");
}

TEST_F(CsvErrors, RaggedRowsAndStrayQuotes) {
  expect("1,2,3\n4,5\n", "line 2, column 2: \"5\" is in a row of another length");
  expect("1,2\n3,4\n5,6,7\n", "line 3, column 3: \"7\" is in a row of another length");
  expect("a,1,2\n\"b,3,4\nc,5,6\n", "line 2, column 1: \"\"b\" may be rows after a stray quote");
  expect("a,1,2\n\"b,3,4\nc\",5,6\n", "may be rows after a stray quote");
}

TEST_F(CsvErrors, AFirstRowThatMayBeAHeader) {
  const std::string advice = "may be a name or data; pass --header or --no-header";
  expect("region,2010,2020\nN,8363,8917\nE,1331,1329\nS,2049,2102\n", advice);
  for (const std::string first : {"0,1,2", "1,2,3", "10,20,30", "2024,2014,2019", "5,10,1",
                                  "202401,202402,202406", R"("700","250","300")"}) {
    expect(first + "\n830,891,12\n133,139,640\n904,210,77\n", advice);
  }
  for (const std::string first : {"3,1,2", "400.5,410.5,433.5", "0.25,0.5,0.75"}) {
    expect(first + "\n0.5,0.25,3.5\n0.75,0.5,1.5\n0.25,0.5,2.5\n", advice);
  }
  expect("0\n17\n4\n", advice);
  expect("a,b\n1,2\n", "line 1, column 1: \"a\" is no number", {.header = false});
}

TEST_F(CsvErrors, AColumnThatMayBeAnId) {
  const std::string advice = "may be an id; pass --id-column or --columns";
  expect("sku,x,y\n7,0,0\n912,0,0.1\n8,50,50\n", R"(line 2, column 1 ("sku"): "7" )" + advice);
  expect("7,0,0\n912,0,0.1\n8,50,50\n", advice);
  expect("case,x\n1,5\n2,3\n3,3\n4,9\n5,1\n", advice);
  expect("x,userid\n5,7\n5,912\n", advice);
  expect("\"1\" 5 5\n\"2\" 3 1\n\"3\" 4 4\n", advice);
  expect("OD,ID\n1.5,1.25\n2.5,2.25\n", advice);
  expect("id,name,x\n1,Ash,2\n2,Elm,2\n3,Oak,2\n", "\"Ash\" is text or a second id");
}

TEST_F(CsvErrors, MarksThatReadTwoWays) {
  expect("1.234;5\n6;7\n", "line 1, column 1: \"1.234\" may have decimals or thousands");
  expect("5\t1,234\n", "line 1, column 2: \"1,234\" may have");
  expect("1,5;2\n3.5;4\n", "line 2, column 1: \"3.5\" is no plain number with the table's");
  for (const char* text : {"1,5\n2,05\n3,75\n", "x,1,5\ny,2,05\n", "1,000.5\n2,500.5\n",
                           "1 000\n2 500\n", "height, m\n1,75\n2,05\n"}) {
    expect(text, "may end the number before it; pass --decimal or --delimiter");
  }
  for (const char* text : {"a,b\n1,5,2,5\n", "height\n1,62\n1,80\n", "n,v\nx,1,5\ny,2,5\n"}) {
    expect(text, "may start a title or names; pass --skip-rows, --header or --decimal");
  }
}

TEST_F(CsvErrors, TextThatIsNotUtf8) {
  using namespace std::string_literals;
  for (const std::string& label :
       {"\xC4\xF3\xE1"s, "Jos\xE9"s, "\xC0\xAF"s, "\xED\xA0\x80"s, "a\0"s}) {
    expect("x,1,2\n" + label + ",3,4\n", "line 2 is not UTF-8");
  }
  expect(
      "\xFF\xFE"
      "1\0,\0"
      "2\0"s,
      "--encoding");
  expect(
      "1\0,\0"
      "2\0"s,
      "--encoding");
  expect("x\x81,1\n", "byte 1 is not windows-1252", {.encoding = "windows-1252"});
  expect("1\0,"s, "byte 2 is not utf-16le", {.encoding = "utf-16le"});
}

TEST_F(CsvErrors, NothingToRead) {
  expect("", "the file is empty");
  expect("\xEF\xBB\xBF", "no rows of numbers");
  expect("a,b\n", "no rows of numbers");
  expect("# only\n\n", "no rows of numbers");
  expect("1,2\n", "no rows of numbers", {.header = true});
  expect("1,2\n", "no rows of numbers", {.skip_rows = 5});
  expect("1\n2\n", "no column but the labels", {.id_column = "1"});
}

TEST_F(CsvErrors, ColumnsThatAreNotThere) {
  expect("a,b\n1,2\n", R"(no column is "c"; they are numbered 1 to 2 and named "a", "b")",
         {.columns = {"c"}});
  for (const char* item : {"0", "1-3", "2-1", "1.5", "-1"}) {
    expect("1,2\n", "numbered 1 to 2", {.columns = {item}});
  }
  expect("a,b\n1,2\n", "picked twice", {.columns = {"a", "1"}});
  expect("a,a\n1,2\n", "several columns", {.columns = {"a"}});
  expect("a,b\n1,2\n", "--columns must leave out", {.columns = {"a"}, .id_column = "a"});
  expect("a,b,c\n1,2,3\n", "takes one column", {.id_column = "1-2"});
}

TEST_F(CsvErrors, OptionsThatMakeNoSense) {
  const std::string table = save("table.csv", "1,2\n");
  for (const ReadOptions& options : std::vector<ReadOptions>{{.delimiter = '5'},
                                                             {.delimiter = '"'},
                                                             {.decimal = ';'},
                                                             {.skip_rows = -1},
                                                             {.encoding = "klingon"}}) {
    EXPECT_THROW(open_input(table, options), InvalidArgument);
  }
  const std::string array = save("a.npy", npy("<f4", "1, 1", "1234"));
  EXPECT_THROW(open_input(array, {.columns = {"1"}}), InvalidArgument);
  EXPECT_EQ(open_input(array, {.columns = {"1"}, .only_if_text = true})->rows(), 1);
}

TEST_F(CsvErrors, Limits) {
  expect(std::string(Text::kMaxLineBytes + (1 << 16), 'x'), "line 1 is longer than the limit of 8");
  expect("1" + std::string(csv::kMaxColumns, ',') + "1", "the limit is 262144 columns",
         {.delimiter = ','});
}

TEST_F(CsvErrors, ReadingCanBeCancelled) {
  const std::string table = save("table.csv", "1,2\n");
  EXPECT_THROW(open_input(table, {.cancelled = [] { return true; }}), Cancelled);
}

}  // namespace
}  // namespace gunwale::io::test
