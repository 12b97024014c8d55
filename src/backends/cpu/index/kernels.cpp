// The CPU's scan of codes: threads share out the rows, and then the queries' candidates.
#include "backends/cpu/index/code_loops.hpp"
#include "backends/cpu/index/coding.hpp"
#include "backends/cpu/pairs/exact_path.hpp"
#include "backends/cpu/pairs/results.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Candidate;

/// With fewer queries, a panel's idle lanes cost more than taking each pair on its own.
constexpr int64_t kLeastPanelQueries = 6;
/// The most rows of one task, in whole blocks and whole words of bits.
constexpr int64_t kSpanRows = 32 * kCodeBlockRows;

class Scan final : public CodeScan {
 public:
  Scan(Workspace& workspace, const CodedMetric& metric, ScanShape shape)
      : metric_(metric),
        depth_(static_cast<int>(metric.depth())),
        candidates_(workspace, shape),
        bytes_(workspace.take(Dtype::int8, {shape.queries, depth_})),
        marks_(workspace.take(Dtype::uint8, {shape.queries, sizeof(scalar::QueryMarks)})),
        rooms_(workspace.take(Dtype::float64, {workspace.threads(), 3, depth_})),
        heaps_(workspace.take(Dtype::int64, {workspace.threads(), shape.k, 2})) {
    if (shape.queries < kLeastPanelQueries) return;
    panels_ = workspace.take(Dtype::int8, {round_up(shape.queries, kMostPanelQueries), depth_});
    unpacked_ = workspace.take(Dtype::uint8, {workspace.threads(), kCodeBlockRows, depth_});
  }

  void begin(Call& /*call*/, const Tensor& queries, float limit) override {
    queries_ = queries;
    frame_ = nullptr;
    candidates_.clear(queries.size(0), limit);
  }

  void scan(Call& call, const Frame& frame, std::span<const CodedRun> runs) override {
    if (std::exchange(frame_, &frame) != &frame) code(call);
    const CodedQueries queries{queries_.size(0), depth_, address_of<std::int8_t>(bytes_),
                               address_of<scalar::QueryMarks>(marks_),
                               address_of<std::int8_t>(panels_)};
    std::vector<PanelRoom> rooms(call.threads());
    for (int worker = 0; worker < call.threads() && unpacked_.defined(); ++worker) {
      rooms[worker].bytes = address_of<std::uint8_t>(unpacked_) + worker * kCodeBlockRows * depth_;
    }
    // Short spans meet rows from all over sooner, and so tighten the limits sooner.
    const int64_t span_rows = queries.count >= 64 ? 4 * kCodeBlockRows : kSpanRows;
    std::vector<int64_t> ends;
    for (const CodedRun& run : runs)
      ends.push_back((ends.empty() ? 0 : ends.back()) + ceil_div(run.count, span_rows));
    const int64_t step = scalar::scattering_step(ends.back());
    parallel_for(call, ends.back(), [&](int64_t task, int worker) {
      if (candidates_.all_have_failed()) return;
      const int64_t span = task * step % ends.back();
      const auto number = std::ranges::upper_bound(ends, span) - ends.begin();
      const CodedRun& run = runs[number];
      std::array<std::int32_t, kSpanRows>
          room;  // NOLINT(*-member-init): filled as far as it is read
      const auto rows = allowed_rows(run, (span - (number > 0 ? ends[number - 1] : 0)) * span_rows,
                                     std::span(room).first(span_rows));
      const auto [high, low, marks] = run.planes;
      scan_codes(queries,
                 {address_of<std::uint8_t>(*high), address_of<std::uint8_t>(*low),
                  address_of<scalar::CodeMarks>(*marks), run.first, rows},
                 rooms[worker], candidates_);
      call.advance(queries.count * std::ssize(rows));
    });
  }

  std::vector<int64_t> list(Call& /*call*/, const std::function<void(Slot)>& take) override {
    return candidates_.list(take);
  }

  /// Nearest bound first, until the k-th distance rules out the rest.
  std::vector<int64_t> keep(Call& call, std::span<const HeldRows> segments,
                            const epilogue::Keep& nearest) override {
    const MetricRecipe& recipe = metric_.problem.recipe;
    ExactPath exact(metric_.problem);
    exact.set_constants(metric_.constants);
    parallel_for(call, queries_.size(0), [&](int64_t query, int worker) {
      if (candidates_.has_failed(query)) return;
      double* room = address_of<double>(rooms_) + worker * 3 * depth_;
      const auto own = exact.prepare(Run::along(queries_, query * queries_.stride(0)), room);
      Candidate* heap = address_of<Candidate>(heaps_) + worker * nearest.k;
      std::fill_n(heap, nearest.k, Candidate::last());
      const std::span<scalar::Bounded> left = candidates_.left(query);
      std::ranges::sort(left, {}, &scalar::Bounded::lower);
      for (const scalar::Bounded& entry : left) {
        if (entry.lower > scalar::limit_for(scalar::key_of(heap[0].ordinal), recipe)) break;
        const HeldRows& held = segments[segment_of(entry.slot)];
        const int64_t row = row_of_slot(entry.slot);
        const double key =
            exact.key(own, exact.prepare(fetch(held, row, room + 2 * depth_), room + depth_));
        offer(heap, nearest.k, {scalar::ordinal_of(key), held.ids[row]});
      }
      std::sort_heap(heap, heap + nearest.k);
      write_nearest(nearest, query, heap, recipe);
    });
    return candidates_.failed();
  }

 private:
  void code(Call& call) {
    auto* bytes = address_of<std::int8_t>(bytes_);
    code_queries(call, metric_, *frame_, queries_, bytes, address_of<scalar::QueryMarks>(marks_),
                 candidates_);
    if (!panels_.defined()) return;
    const int width = panel_queries();
    for (int64_t place = 0; place < round_up(queries_.size(0), width); ++place) {
      const std::int8_t* from = bytes + std::min(place, queries_.size(0) - 1) * depth_;
      std::int8_t* to =
          address_of<std::int8_t>(panels_) + place / width * width * depth_ + place % width * 4;
      for (int k = 0; k < depth_; k += 4) std::copy_n(from + k, 4, to + k * width);
    }
  }

  static std::span<const std::int32_t> allowed_rows(const CodedRun& run, int64_t first,
                                                    std::span<std::int32_t> room) {
    const auto* words = address_of<std::uint32_t>(*run.allowed);
    const auto end = static_cast<std::int32_t>(std::min(run.count, first + std::ssize(room)));
    std::size_t count = 0;
    for (auto row = static_cast<std::int32_t>(first); row < end; row += 32) {
      std::uint32_t bits = words != nullptr ? words[row / 32] : ~0U;
      if (end - row < 32) bits &= (1U << (end - row)) - 1;
      if (bits == ~0U) {
        std::iota(room.data() + count, room.data() + count + 32, row);
        count += 32;
        continue;
      }
      for (; bits != 0; bits &= bits - 1) room[count++] = row + std::countr_zero(bits);
    }
    return room.first(count);
  }

  static Run fetch(const HeldRows& held, int64_t row, double* room) {
    if (held.rows->defined()) return Run::along(*held.rows, row * held.rows->stride(0));
    held.source->read(row, Tensor::wrap(room, {1, held.source->features()}, held.source->dtype()));
    return {room, held.source->dtype()};
  }

  const CodedMetric& metric_;
  int depth_;
  Candidates candidates_;
  Tensor bytes_;
  Tensor marks_;
  /// For each thread: a query and a row on the exact path, and a row from a file.
  Tensor rooms_;
  Tensor heaps_;
  Tensor panels_;
  Tensor unpacked_;
  Tensor queries_;
  /// What the queries are coded for.
  const Frame* frame_ = nullptr;
};

class Kernels final : public CodeKernels {
 public:
  void encode(Call& call, const CodedMetric& metric, const Frame& frame, const Tensor& rows,
              const Planes& codes) const override {
    code_rows(call, metric, frame, rows, codes);
  }

  [[nodiscard]] bool measures(const CodedMetric& /*metric*/,
                              bool /*rows_are_on_device*/) const override {
    return true;
  }

  /// Enough queries repay preparing the rows, unless nearly all are ruled out early.
  [[nodiscard]] std::optional<ScanShape> prefer(ScanShape whole,
                                                bool rows_are_on_device) const override {
    const int64_t k = std::max<int64_t>(whole.k, 1);
    if (rows_are_on_device && whole.rows < std::clamp<int64_t>(8 * whole.queries, 4, 1024) * k)
      return {};
    whole.queries = ceil_div(whole.queries, ceil_div(whole.queries, 1024));
    // Measuring a candidate takes as long as screening some thirty pairs.
    whole.capacity =
        std::max(8 * k + 512, std::min(whole.rows / 32, (int64_t{1} << 21) / whole.queries));
    return whole;
  }

  [[nodiscard]] std::unique_ptr<CodeScan> make_scan(Workspace& workspace, const CodedMetric& metric,
                                                    ScanShape shape) const override {
    return std::make_unique<Scan>(workspace, metric, shape);
  }
};

}  // namespace

const CodeKernels& code_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
