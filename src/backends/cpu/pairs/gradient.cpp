#include <array>

#include "backends/cpu/pairs/gradient_block.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/shared/pairs/gradient_repair.hpp"
#include "core/half.hpp"
#include "core/parallel.hpp"
#include "pairs/gradient/kernels.hpp"

namespace gunwale::detail::cpu {
namespace {

/// The upstream gradients or the distances of a pass.
class PairValues {
 public:
  PairValues(const Tensor& values, int64_t rows)
      : index(scalar::PairIndex::of(values, rows)),
        data_(values.raw_data()),
        dtype_(values.dtype()),
        sign_(values.is_neg() ? -1 : 1) {}

  [[nodiscard]] double operator()(int64_t element, int64_t i, int64_t j) const {
    const int64_t at = index.at(element, i, j);
    if (dtype_ == Dtype::float32) return sign_ * static_cast<const float*>(data_)[at];
    if (dtype_ == Dtype::float64) return sign_ * static_cast<const double*>(data_)[at];
    const std::uint16_t bits = static_cast<const std::uint16_t*>(data_)[at];
    return sign_ * (dtype_ == Dtype::float16 ? float16_to_float(bits) : bfloat16_to_float(bits));
  }

  const scalar::PairIndex index;

 private:
  const void* data_;
  Dtype dtype_;
  double sign_;
};

/// A modulus spans two lanes, so complex features are taken one at a time.
void add_pairs(const GradientBlock<double>& block) {
  scalar::visit_slope(block.slope, [&](auto slope) {
    for (int64_t r = 0; r < block.count; ++r) {
      const double* a = block.rows + r * block.pitch;
      double* sums = block.sums + r * block.pitch;
      for (int64_t j = 0; j < block.columns; ++j) {
        const double* b = block.others + j * block.pitch;
        const auto pair = block.coefficients[j * kGradientRows + r];
        for (int64_t k = 0; k < block.pitch; k += 2) {
          const double size = scalar::modulus(a[k] - b[k], a[k + 1] - b[k + 1]);
          for (const int64_t at : {k, k + 1}) {
            sums[at] = scalar::add_slope<slope(), true>(sums[at], a[at], b[at], size, pair.weight,
                                                        pair.second, block.p_less_one);
          }
        }
      }
    }
  });
}

template <class T>
class PassRunner {
 public:
  explicit PassRunner(const GradientPass& pass)
      : pass_(pass),
        count_(pass.rows.size(1)),
        pitch_(pass.rows.size(2)),
        upstream_(pass.upstream, count_),
        distances_(pass.distances, count_) {}

  /// A task owns some rows of the sums. It meets the others a span at a time, which keeps it short.
  void run(Call& call) const {
    const int64_t batch = pass_.rows.size(0);
    const int64_t others = pass_.others.size(1);
    const int64_t side_by_side = pass_.rows.stride(0) != 0 ? batch : 1;
    const int64_t row_tasks = ceil_div(count_, kTaskRows);
    const int64_t span = round_up(ceil_div(int64_t{1} << 21, pitch_), kGradientColumns);
    for (int64_t first = 0; first < batch; first += side_by_side) {
      for (int64_t begin = 0; begin < others; begin += span) {
        parallel_for(call, side_by_side * row_tasks, [&](int64_t task, int /*worker*/) {
          const int64_t top = task % row_tasks * kTaskRows;
          for (int64_t j = begin; j < std::min(others, begin + span); j += kGradientColumns) {
            for (int64_t i = top; i < std::min(count_, top + kTaskRows); i += kGradientRows) {
              add_one_block(first + task / row_tasks, i, j);
            }
          }
        });
      }
    }
  }

  void repair(Call& call, const bool* flags) const {
    const int64_t batch = pass_.rows.size(0);
    const int64_t side_by_side = pass_.rows.stride(0) != 0 ? batch : 1;
    const auto slot = [&](int64_t task) {
      return task / count_ * pass_.rows.stride(0) / pitch_ + task % count_;
    };
    int64_t first = 0;
    while (first < side_by_side * count_ && !flags[slot(first)]) ++first;
    parallel_for(call, side_by_side * count_ - first, [&](int64_t later, int /*worker*/) {
      const int64_t task = first + later;
      if (!flags[slot(task)]) return;
      for (int64_t element = task / count_; element < batch; element += side_by_side) {
        repair_one_row(element, task % count_, slot(task) * pitch_);
      }
    });
  }

 private:
  void repair_one_row(int64_t element, int64_t row, int64_t own) const {
    const bool reads = reads_distances(pass_.slope);
    const auto pull_of = [&](int64_t j) -> scalar::PairPull<T> {
      if (j % 4096 == 0) poll_task();
      if (!upstream_.index.has(row, j)) return {};
      return {pass_.factor * upstream_(element, row, j),
              static_cast<T>(reads ? distances_(element, row, j) : 0),
              address_of<T>(pass_.others) + element * pass_.others.stride(0) + j * pitch_};
    };
    scalar::repair_row<1024>(scalar::Solo{}, scalar::SlopeRule::of(pass_),
                             address_of<T>(pass_.rows) + own, pass_.others.size(1), pitch_, pull_of,
                             address_of<T>(pass_.sums) + own);
  }

  static constexpr int64_t kTaskRows = 32;

  void add_one_block(int64_t element, int64_t row, int64_t column) const {
    const int64_t count = std::min<int64_t>(kGradientRows, count_ - row);
    const int64_t columns = std::min<int64_t>(kGradientColumns, pass_.others.size(1) - column);
    const bool reads = reads_distances(pass_.slope);
    std::array<scalar::Coefficients<T>, std::size_t{kGradientRows} * kGradientColumns> pairs{};
    for (int64_t r = 0; r < count; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        if (!upstream_.index.has(row + r, column + c)) continue;
        pairs[c * kGradientRows + r] = scalar::coefficients_of(
            pass_.slope, pass_.pairs,
            static_cast<T>(pass_.factor * upstream_(element, row + r, column + c)),
            static_cast<T>(reads ? distances_(element, row + r, column + c) : 0));
      }
    }
    const int64_t own = element * pass_.rows.stride(0) + row * pitch_;
    const GradientBlock<T> block{
        pass_.slope,
        static_cast<T>(pass_.p - 1),
        address_of<T>(pass_.rows) + own,
        address_of<T>(pass_.others) + element * pass_.others.stride(0) + column * pitch_,
        address_of<T>(pass_.sums) + own,
        count,
        columns,
        pitch_,
        pairs.data()};
    if constexpr (sizeof(T) == 8) {
      if (pass_.pairs) return add_pairs(block);
    }
    add_block(block);
  }

  const GradientPass& pass_;
  int64_t count_;
  int64_t pitch_;
  PairValues upstream_;
  PairValues distances_;
};

/// Calls `visit(row, start of the row in elements, T{})`.
template <class Visit>
void for_each_row(Call& call, const Tensor& rows, Visit visit) {
  const int64_t chunk = ceil_div(65536, rows.size(1));
  parallel_for(call, ceil_div(rows.size(0), chunk), [&](int64_t task, int /*worker*/) {
    for (int64_t row = task * chunk; row < std::min(rows.size(0), (task + 1) * chunk); ++row) {
      if (rows.dtype() == Dtype::float32) {
        visit(row, row * rows.size(1), float{});
      } else {
        visit(row, row * rows.size(1), double{});
      }
    }
  });
}

class Kernels final : public GradientKernels {
 public:
  [[nodiscard]] int64_t scratch_elements(int64_t /*rows*/, int64_t /*pitch*/) const override {
    return 0;
  }

  void add(Call& call, const GradientPass& pass, const Tensor& /*scratch*/) const override {
    if (pass.rows.dtype() == Dtype::float32) return PassRunner<float>(pass).run(call);
    PassRunner<double>(pass).run(call);
  }

  void find_spoiled(Call& call, const SpoiledRows& spoiled) const override {
    for_each_row(call, spoiled.sums, [&]<class T>(int64_t row, int64_t start, T) {
      address_of<bool>(spoiled.flags)[row] = scalar::clear_if_spoiled(
          scalar::Solo{}, address_of<T>(spoiled.sums) + start, spoiled.sums.size(1));
    });
  }

  void repair(Call& call, const GradientPass& pass, const SpoiledRows& spoiled) const override {
    const bool* flags = spoiled.first_of(pass);
    if (pass.rows.dtype() == Dtype::float32) return PassRunner<float>(pass).repair(call, flags);
    PassRunner<double>(pass).repair(call, flags);
  }

  void normalize(Call& call, const Tensor& rows, const Tensor& lengths) const override {
    for_each_row(call, rows, [&]<class T>(int64_t row, int64_t start, T) {
      address_of<double>(lengths)[row] =
          scalar::normalize_row(scalar::Solo{}, address_of<T>(rows) + start, rows.size(1));
    });
  }

  void project(Call& call, const Tensor& sums, const Tensor& rows,
               const Tensor& lengths) const override {
    for_each_row(call, rows, [&]<class T>(int64_t row, int64_t start, T) {
      scalar::project_row(scalar::Solo{}, address_of<T>(sums) + start, address_of<T>(rows) + start,
                          rows.size(1), address_of<double>(lengths)[row]);
    });
  }
};

}  // namespace

const GradientKernels& gradient_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
