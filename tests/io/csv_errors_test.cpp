// A broken or ambiguous table gets a message with the place and the cause.
#include "files.hpp"
#include "io/csv/records.hpp"

namespace gunwale::io::test {
namespace {

class CsvErrors : public FileTest {
 protected:
  void expect(const std::string& text, const std::string& part, const ReadOptions& options = {}) {
    EXPECT_TRUE(refuses("table.csv", text, part, options)) << text.substr(0, 200);
  }
};

TEST_F(CsvErrors, AnEmptyCellIsNeverZero) {
  expect("1,2,3\n4,,6\n", "table.csv: line 2, column 2: the cell is empty");
  expect("1,2,\n4,5,6\n", "line 1, column 3: the cell is empty");
  expect(",2,3\n4,5,6\n7,8,9\n", "line 1, column 1: the cell is empty");
  expect("1\t\t3\n4\t5\t\n", "line 1, column 2: the cell is empty");
  expect("a,b,c\n1,2,\n4,5,\n", "line 2, column 3 (\"c\"): the cell is empty");
  expect("n,a,b\nx,,\ny,1,2\n", "line 2, column 2 (\"a\"): the cell is empty");
}

TEST_F(CsvErrors, ADamagedFirstRowIsNoTitleOrHeader) {
  expect("about 1,2\n3,4\n5,6\n", "line 1, column 1: \"about 1\" is not a number");
  expect("NA,NA\n3,4\n", "line 1, column 1: \"NA\" is not a number");
  expect("#DIV/0!,2\n3,4\n", "line 1, column 1: \"#DIV/0!\"");
  expect("n,a,b\nx,one,two\ny,1,2\nz,3,4\n", "line 2, column 2");
  expect("1,2\n3,4,5\n6,7,8\n", "line 1, column 3: the row has 2 cell(s)");
}

TEST_F(CsvErrors, CellsThatAreNoNumbers) {
  expect("1,2\n3,4x\n5,6\n", "line 2, column 2: \"4x\" is not a number");
  expect("1,2\n3,1e999\n", "within float64's range");
  expect("$1,2\n$3,4\n", "line 1, column 1: \"$1\" is not a plain number");
  expect("1,2\n3,(4)\n", "\"(4)\" is not a plain number");
  expect("1,2\n3,+-4\n5,6\n", "line 2, column 2");
  expect("1,2\n3,\x1B[2J\n5,6\n", "\"\\x1b[2J\"");
  expect("1,2,Iris setosa,4\n3,4,Iris setosa,5\n",
         "line 1, column 3: \"Iris setosa\" is text; --columns 1-2,4");
  expect("a,b\n1,2\na,b\n3,4\n", "line 3, column 1 (\"a\"): \"a\" is not a number; the header is");
  expect("1,2,Room 5\n3,4,Room 6\n", "--columns 1-2");
}

TEST_F(CsvErrors, RaggedRowsAndOpenQuotes) {
  expect("1,2,3\n4,5\n", "line 2, column 3: the row has 2 cell(s), but the table has 3");
  expect("1,2\n3,4\n5,6,7\n", "line 3, column 3: the row has 3 cell(s)");
  expect("a,1,2\n\"b,3,4\nc,5,6\n", "line 2, column 1: the quote is never closed");
  expect("a,1,2\n\"b,3,4\n\"c\",5,6\n", "line 2, column 1: the quote is never closed");
}

TEST_F(CsvErrors, AmbiguityIsNotGuessed) {
  expect("1.234;5\n6;7\n", "line 1, column 1: \"1.234\" may have a decimal mark or a thousands");
  expect("5\t1,234\n", "line 1, column 2: \"1,234\" may have");
  expect("1,5;2\n3.5;4\n",
         "line 2, column 1: \"3.5\" does not go with the decimal comma on line 1");
  expect("0,1\n2.5,3.5\n", "pass --header or --no-header");
  expect("country,2019,2020\nx,5,9\ny,7,8\n", "pass --header or --no-header");
  expect("a,b\n1,5,2,5\n", "line 1 names 2 column(s), but line 2 has 4 cells");
  expect("height\n1,62\n1,80\n", "line 1 names 1 column(s)");
  expect("a,b\n1,2\n", "line 1, column 1: \"a\" is not a number", {.header = false});
}

TEST_F(CsvErrors, NothingToRead) {
  expect("", "the file is empty");
  expect("a,b\n", "no rows of numbers");
  expect("# only\n\n", "no rows of numbers");
  // Without their labels, these rows are comments.
  expect("#f00,3,4\n#0f0,5,6\n", "no rows of numbers", {.columns = {"1-3"}});
  expect("1,2\n", "no rows of numbers", {.header = true});
  expect(std::string(100, '\2'), "not a text table");
}

TEST_F(CsvErrors, ColumnsThatAreNotThere) {
  expect("a,b\n1,2\n", "no column is named \"c\"; the header has \"a\", \"b\"", {.columns = {"c"}});
  expect("1,2\n", "numbered 1 to 2", {.columns = {"0"}});
  expect("1,2\n", "numbered 1 to 2", {.columns = {"1-3"}});
  expect("a,b\n1,2\n", "selected twice", {.columns = {"a", "1"}});
  expect("a,a\n1,2\n", "several columns", {.columns = {"a"}});
}

TEST_F(CsvErrors, Limits) {
  expect(std::string(csv::kMaxLineBytes + 1, 'x'), "line 1 is longer than the limit of 8");
  expect(std::string(csv::kMaxColumns, ','), "more than the limit of 262144 columns");
}

TEST_F(CsvErrors, ReadingCanBeCancelled) {
  const std::string table = save("table.csv", "1,2\n");
  EXPECT_THROW(open_input(table, {.cancelled = [] { return true; }}), Cancelled);
}

}  // namespace
}  // namespace gunwale::io::test
