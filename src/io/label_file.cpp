// A label for each row, as a table or as .npy.
#include "io/bytes.hpp"
#include "io/npy.hpp"
#include "io/sinks.hpp"
#include "io/text.hpp"
#include "io/text_results/writer.hpp"

namespace gunwale::io {
namespace {

class LabelWriter final : public LabelFile, private ResultWriter {
 public:
  LabelWriter(const std::string& path, std::optional<char> separator, const WriteOptions& options)
      : ResultWriter(path, options), separator_(separator), rows_(options.queries) {}

  void write(const Tensor& labels, Meaning meaning) override {
    const auto values = labels.to_vector<std::int64_t>();
    const std::int64_t count = std::ssize(values);
    const bool are_rows = meaning == Meaning::groups;
    const auto is_row = [&](std::int64_t value) { return value >= 0 && value < count; };
    if (total_ >= 0 || (rows_ && rows_->rows() != count) ||
        (are_rows && !std::ranges::all_of(values, is_row))) {
      throw InvalidArgument(output_.name() + ": it takes one label for each row, once");
    }
    start("labels", count, separator_ ? 4 : 8);
    add(0, count, true);
    if (!separator_) {
      output_.append(npy_header({count}, Dtype::int64));
      for (const std::int64_t value : values) {
        const std::int64_t stored = are_rows && rows_ ? rows_->id(value) : value;
        output_.append(bytes_of(&stored));
      }
      return;
    }
    CellWriter cells(output_, *separator_);
    cells.header({"row", are_rows ? "group" : "cluster"});
    for (std::int64_t row = 0; row < count; ++row) {
      cells.row_name(rows_.get(), row);
      are_rows ? cells.row_name(rows_.get(), values[row]) : cells.integer(values[row]);
      cells.end_line();
    }
  }

  void commit() override {
    require_all();
    output_.commit();
  }

 private:
  std::optional<char> separator_;
  std::shared_ptr<InputFile> rows_;
};

}  // namespace

std::unique_ptr<LabelFile> create_labels(const std::string& path, std::optional<char> separator,
                                         const WriteOptions& options) {
  return std::make_unique<LabelWriter>(path, separator, options);
}

}  // namespace gunwale::io
