#include "pairs/engine/row_feed.hpp"

#include "core/layout.hpp"
#include "core/parallel.hpp"
#include "pairs/metric/wide_integers.hpp"

namespace gunwale::detail {
namespace {

void read_on_all_threads(Call& call, const RowStack& rows, int64_t first, const Tensor& block) {
  const int64_t step = ceil_div(64 * kKiB, block.size(2) + 1);
  parallel_for(call, ceil_div(block.size(1), step), [&](int64_t task, int /*worker*/) {
    const int64_t begin = task * step;
    rows.read(call, 0, first + begin, block.slice(1, begin, std::min(block.size(1), begin + step)));
  });
}

}  // namespace

RowStack::RowStack(const Rows& rows, int64_t repeats)
    : tensor_(rows.tensor().rank() == 2 ? rows.tensor().unsqueeze(0) : rows.tensor()),
      source_(rows.source()),
      repeats_(repeats) {}

RowStack::RowStack(const Rows& rows, std::span<const int64_t> picks) : RowStack(rows) {
  picks_ = picks;
  picked_from_ = std::make_shared<Rows>(rows);
}

bool RowStack::same_as(const RowStack& other) const {
  return source_ == other.source_ && repeats_ == other.repeats_ &&
         picked_from_ == other.picked_from_ && tensor_.raw_data() == other.tensor_.raw_data() &&
         tensor_.shape() == other.tensor_.shape() && tensor_.strides() == other.tensor_.strides();
}

void RowStack::read(const Call& call, int64_t element, int64_t first, const Tensor& block) const {
  if (block.numel() == 0) return;
  const Dtype dtype = source_ != nullptr ? source_->dtype() : tensor_.dtype();
  if (block.dtype() != dtype) {
    read(call, element, first, front_of(block, block.shape(), dtype));
    split_integers(block);
  } else if (picks() != nullptr) {
    copy_picked(*picked_from_, picks() + first, block.select(0, 0), call.context());
  } else if (source_ != nullptr) {
    for (int64_t i = 0; i < block.size(0); ++i) source_->read(first, block.select(0, i));
  } else {
    block.copy_from(
        tensor_.slice(0, element, element + block.size(0)).slice(1, first, first + block.size(1)),
        call.context());
  }
}

CopyLane::~CopyLane() {
  try {
    if (queue_) queue_->synchronize();
  } catch (const Error&) {
    // A failed device fails the caller's next wait too, and that can throw.
  }
}

DeviceQueue& CopyLane::queue(const Call& call) {
  if (!queue_) queue_ = backend_of(call.device()).new_queue(call.device().index);
  return *queue_;
}

RowTransport::RowTransport(Workspace& workspace, RowSupply supply, int64_t batch, int64_t count)
    : resident_(is_resident(supply.operand, workspace.device())),
      held_(supply.held),
      features_(supply.operand.shape.back()) {
  const auto& [operand, held, has_picks] = supply;
  if (has_picks || (held != nullptr && !held->ids_are_positions()))
    ids_ = Mirror(workspace, Dtype::int64, {count});
  if (resident_ && !has_picks) return;
  raw_ = workspace.take(operand.dtype, {batch, count, features_});
  if (resident_ || workspace.device().is_cpu() ||
      (held != nullptr && operand.device == workspace.device()))
    return;
  const int64_t row_bytes =
      multiply_sizes(std::max<int64_t>(features_, 1), item_size(operand.dtype));
  chunk_rows_ = std::min(ceil_div(multiply_sizes(batch, count), 2), ceil_div(8 * kMiB, row_bytes));
  for (Tensor& chunk : chunks_) {
    chunk = workspace.take_staging(operand.dtype, {chunk_rows_, features_});
  }
}

Tensor RowTransport::load(Call& call, const PairKernels& kernels, const RowStack& rows,
                          int64_t first, int64_t count, PreparedRows& prepared) {
  prepared.first = first;
  Tensor given = bring(call, rows, first, count);
  kernels.load(call, prepared, given);
  // The next upload can start here, while the tile's own kernels still run.
  if (chunk_rows_ > 0) raw_consumed_ = call.queue().record();
  const bool has_ids = ids_.host().defined() && (held_ != nullptr || rows.picks() != nullptr);
  auto* ids = has_ids ? ids_.host().data<int64_t>() : nullptr;
  if (has_ids && held_ != nullptr) held_->read_ids(first, count, ids);
  if (has_ids && held_ == nullptr) std::copy_n(rows.picks() + first, count, ids);
  prepared.ids = has_ids ? ids_.upload(call, {count}) : Tensor();
  prepared.host_ids = ids;
  return given;
}

Tensor RowTransport::bring(Call& call, const RowStack& rows, int64_t first, int64_t count) {
  if (resident_ && rows.picks() == nullptr) return rows.tensor().slice(1, first, first + count);
  if (held_ != nullptr && raw_.dtype() == held_->dtype()) return collect(call, rows, first, count);
  Tensor raw = front_of(raw_, {rows.batch(), count, features_});
  if (!resident_) {
    call.device().is_cpu() ? rows.read(call, 0, first, raw) : upload(call, rows, first, raw);
  } else if (call.device().is_cpu()) {
    read_on_all_threads(call, rows, first, raw);
  } else {
    copy_picked(rows.tensor().select(0, 0), rows.picks() + first, raw.select(0, 0), call.context(),
                ids_.device());
  }
  return raw;
}

Tensor RowTransport::collect(Call& call, const RowStack& rows, int64_t first, int64_t count) {
  if (const Tensor there = held_->in_place(call.device(), first, count); there.defined()) {
    return there.unsqueeze(0);
  }
  Tensor raw = front_of(raw_, {1, count, features_});
  if (call.device().is_cpu()) {
    read_on_all_threads(call, rows, first, raw);
    return raw;
  }
  held_->for_each_part(first, count, [&](RowSet::Part part) {
    const Tensor target = raw.slice(1, part.at, part.at + part.count);
    if (!part.run.is_on(call.device())) return upload(call, rows, first + part.at, target);
    part.run.copy_to(target.select(0, 0), part.first, call.context(), ids_.device());
  });
  return raw;
}

void RowTransport::upload(Call& call, const RowStack& rows, int64_t first, const Tensor& target) {
  DeviceQueue& copies = lane_.queue(call);
  // The first wait is for the allocation itself, which is ordered by the call's stream.
  copies.wait(*(raw_consumed_ ? raw_consumed_ : call.queue().record()));
  const int64_t count = target.size(1);
  const int64_t elements_at_once = std::max<int64_t>(1, chunk_rows_ / count);
  for (int64_t element = 0; element < target.size(0); element += elements_at_once) {
    const Tensor group =
        target.slice(0, element, std::min(target.size(0), element + elements_at_once));
    for (int64_t row = 0; row < count; row += chunk_rows_) {
      const Tensor part = group.slice(1, row, std::min(count, row + chunk_rows_));
      const std::size_t slot = next_chunk_++ % chunks_.size();
      if (chunk_sent_[slot]) chunk_sent_[slot]->synchronize();
      const Tensor chunk = front_of(chunks_[slot], part.shape());
      rows.read(call, element, first + row, chunk);
      copies.transfer(part, chunk);
      chunk_sent_[slot] = copies.record();
      call.poll();
    }
  }
  call.queue().wait(*copies.record());
}

const PreparedRows& RowFeed::get(Call& call, const RowStack& rows, int64_t first, int64_t count) {
  if (!held_ || !held_->same_as(rows) || prepared_->first != first || prepared_->count != count) {
    held_.reset();
    given_ = transport_.load(call, kernels_, rows, first, count, *prepared_);
    held_ = rows;
  }
  return *prepared_;
}

}  // namespace gunwale::detail
