#include "core/fail.hpp"
#include "gunwale/op_table.hpp"
#include "loss/row_walk.hpp"
#include "loss/schedule.hpp"

namespace gunwale {
namespace {

using namespace detail;

/// With `upstream`, `x` is the forward result.
Tensor along_axis(std::string_view op, const Tensor& x, const Tensor* upstream, int axis,
                  bool logarithm, const Context& context) {
  require_defined(op, "the input", x);
  require_support(op, "", x.dtype(), x.device());
  // As in PyTorch, a scalar counts as a vector of one.
  const int axes = std::max(1, x.rank());
  if (axis < -axes || axis >= axes) {
    fail<OutOfRange>(op, "axis {} is outside [{}, {})", axis, -axes, axes);
  }
  if (upstream != nullptr) {
    require_on(op, x.device(), "the upstream gradient", *upstream);
    if (upstream->shape() != x.shape() || !is_floating(upstream->dtype())) {
      fail(op, "the upstream gradient must be {} of a floating type, got {} of {}",
           to_string(x.shape()), to_string(upstream->shape()), to_string(upstream->dtype()));
    }
  }
  const auto by_rows = [&](const Tensor& tensor) {
    return x.rank() == 0 ? tensor.unsqueeze(0) : with_axis_last(tensor, (axis + axes) % axes);
  };

  Call call(op, x.device(), context);
  LossJob job;
  job.op = op;
  job.device = x.device();
  job.context = context;
  const bool has_rows = x.rank() > 1 && (axis + axes) % axes != 0;
  LossProblem problem;
  problem.tiling.cost = [](TileShape /*tile*/) { return Footprint{}; };
  problem.results.push_back({x.shape(), x.dtype(), has_rows});
  problem.leading_rows = has_rows ? x.size(0) : 1;
  schedule_loss(job, problem);
  const LossKernels& kernels = *backend_of(x.device()).kernels.losses;
  return call.run([&] {
    call.expect(x.numel());
    call.poll();
    Tensor result = call.allocate(x.shape(), x.dtype(), x.device());
    for_row_runs({by_rows(result), by_rows(x), upstream != nullptr ? by_rows(*upstream) : Tensor()},
                 kUnlimited, [&](int64_t, int64_t, const std::vector<Tensor>& views) {
                   if (upstream != nullptr) {
                     kernels.softmax_backward(call, views[0], views[2], views[1], logarithm);
                   } else {
                     kernels.softmax(call, views[0], views[1], logarithm);
                   }
                   call.finish_tile(views[0].numel());
                 });
    call.finish();
    return result;
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int axis, const Context& context) {
  return along_axis("softmax", x, nullptr, axis, false, context);
}

Tensor log_softmax(const Tensor& x, int axis, const Context& context) {
  return along_axis("log_softmax", x, nullptr, axis, true, context);
}

Tensor softmax_backward(const Tensor& upstream, const Tensor& output, int axis,
                        const Context& context) {
  return along_axis("softmax_backward", output, &upstream, axis, false, context);
}

Tensor log_softmax_backward(const Tensor& upstream, const Tensor& output, int axis,
                            const Context& context) {
  return along_axis("log_softmax_backward", output, &upstream, axis, true, context);
}

}  // namespace gunwale
