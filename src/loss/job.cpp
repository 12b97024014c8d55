#include "loss/job.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "gunwale/op_table.hpp"
#include "loss/row_walk.hpp"
#include "op_table/rows.hpp"

namespace gunwale {

Reduction parse_reduction(std::string_view name) {
  if (name == "none") return Reduction::none;
  if (name == "sum") return Reduction::sum;
  if (name == "mean") return Reduction::mean;
  detail::fail("reduction", "expected none, sum or mean, got '{}'", name);
}

TargetCheck parse_target_check(std::string_view name) {
  if (name == "now") return TargetCheck::now;
  if (name == "deferred") return TargetCheck::deferred;
  detail::fail("check", "expected now or deferred, got '{}'", name);
}

namespace detail {
namespace {

LossRule rule_of(std::string_view op, int64_t classes, const LossOptions& options) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail(op, "label_smoothing must be from 0 to 1, got {}", options.label_smoothing);
  }
  // Within these, the scale, the cap and their ratio are all normal float32 numbers.
  for (const auto& [name, value] : {std::pair{"softcap", options.softcap.value_or(1)},
                                    std::pair{"logit_scale", options.logit_scale}}) {
    if (!(value >= 1e-18 && value <= 1e18)) {
      fail(op, "{} must be positive, from 1e-18 to 1e18, got {}", name, value);
    }
  }
  if (!(options.z_loss >= 0 && std::isfinite(options.z_loss))) {
    fail(op, "z_loss must be finite and not negative, got {}", options.z_loss);
  }
  return {.classes = classes,
          .ignore_index = options.ignore_index,
          .reduction = options.reduction,
          .smoothing = options.label_smoothing,
          .scale = options.logit_scale,
          .cap = options.softcap.value_or(0),
          .z_loss = options.z_loss};
}

void add_target(LossJob& job, const LogitsShape& logits, const Tensor& target) {
  require_on(job.op, job.device, "the target", target);
  if (is_floating(target.dtype())) {
    if (target.shape() != logits.shape) {
      fail(job.op, "a {} target holds probabilities and must be {} as the logits are, got {}",
           to_string(target.dtype()), to_string(logits.shape), to_string(target.shape()));
    }
    if (job.rule.ignore_index >= 0) {
      fail(job.op, "ignore_index {} cannot be used with probabilities", job.rule.ignore_index);
    }
    job.probabilities = with_axis_last(target, logits.class_axis);
    return;
  }
  if (is_complex(target.dtype()) || target.dtype() == Dtype::boolean) {
    fail(job.op, "the target must hold integer classes or real probabilities, got {}",
         to_string(target.dtype()));
  }
  const bool one_for_a_vector = job.row_shape.empty() && target.shape() == Shape{1};
  if (target.shape() != job.row_shape && !one_for_a_vector) {
    fail(job.op, "logits of {} need a target of {}, got {}", to_string(logits.shape),
         to_string(job.row_shape), to_string(target.shape()));
  }
  job.indices = target;
}

bool is_plain(const Tensor& tensor, Dtype dtype, Device device) {
  return tensor.dtype() == dtype && tensor.device() == device && tensor.is_contiguous() &&
         !tensor.is_neg();
}

/// The tensor itself where kernels can read it, and else room for a copy.
Tensor plain_or_room(Workspace& workspace, const Tensor& tensor, Dtype dtype) {
  if (!tensor.defined() || is_plain(tensor, dtype, workspace.device())) return tensor;
  return workspace.take(dtype, {tensor.numel()});
}

}  // namespace

void require_defined(std::string_view op, std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) fail(op, "{} is missing", name);
}

void require_on(std::string_view op, Device device, std::string_view name, const Tensor& tensor) {
  require_defined(op, name, tensor);
  if (tensor.device() != device) {
    fail(op, "{} must be on {} as the input is, but is on {}", name, to_string(device),
         to_string(tensor.device()));
  }
}

Shape LossJob::loss_shape() const {
  Shape shape = is_reduced() ? Shape{} : row_shape;
  if (values > 1) shape.push_back(values);
  return shape;
}

LossJob describe_rows(std::string_view op, const LogitsShape& logits, const LossOptions& options) {
  require_support(op, "", logits.dtype, logits.device);
  LossJob job;
  job.op = op;
  job.rule = rule_of(op, logits.shape[logits.class_axis], options);
  job.check = options.check;
  job.device = logits.device;
  job.context = options.context;
  job.context.limits.memory =
      std::min(job.context.limits.memory, options.memory.value_or(kUnlimited));
  require_valid_context(op, job.device, job.context);

  job.loss_dtype = options.dtype.value_or(logits.dtype);
  if (!is_floating(job.loss_dtype)) {
    fail(op, "the loss's dtype must be floating, got {}", to_string(job.loss_dtype));
  }
  job.state_dtype = logits.dtype == Dtype::float64 ? Dtype::float64 : Dtype::float32;
  // A float32 score of 30 is off by 2e-6, a share of its probability that float32 results show.
  const bool rounds_scores = job.rule.cap > 0 || job.rule.scale != 1;
  job.working = logits.dtype == Dtype::float32 && rounds_scores ? Dtype::float64 : job.state_dtype;

  job.row_shape = logits.shape;
  job.row_shape.erase(job.row_shape.begin() + logits.class_axis);
  job.rows = product_of(job.row_shape);
  if (job.rule.classes == 0 && job.rows > 0) fail(op, "there must be at least one class");
  return job;
}

LossJob describe_loss(std::string_view op, const LogitsShape& logits, const Tensor& target,
                      const LossOptions& options) {
  LossJob job = describe_rows(op, logits, options);
  add_target(job, logits, target);
  if (const Tensor& weight = options.weight; weight.defined()) {
    if (weight.shape() != Shape{job.rule.classes} || is_complex(weight.dtype())) {
      fail(op, "the class weights must be {} real numbers, got {} of {}", job.rule.classes,
           to_string(weight.shape()), to_string(weight.dtype()));
    }
    job.class_weight = weight;
  }
  return job;
}

void add_backward_inputs(LossJob& job, const Tensor& upstream, const Tensor& state) {
  const bool is_number = upstream.defined() && upstream.rank() == 0 && upstream.device().is_cpu();
  if (!is_number) require_on(job.op, job.device, "the upstream gradient", upstream);
  if (upstream.shape() != job.loss_shape() || !is_floating(upstream.dtype())) {
    fail(job.op, "the upstream gradient must be {} of a floating type, got {} of {}",
         to_string(job.loss_shape()), to_string(upstream.shape()), to_string(upstream.dtype()));
  }
  job.upstream = upstream;
  if (!job.rule.normalises) return;
  require_on(job.op, job.device, "the state", state);
  if (state.shape() != Shape{job.rows, job.state_width} || state.dtype() != job.state_dtype) {
    fail(job.op, "the state must be the forward call's, {} x {} of {}, got {} of {}", job.rows,
         job.state_width, to_string(job.state_dtype), to_string(state.shape()),
         to_string(state.dtype()));
  }
  job.state = state;
}

Tensor flat_part(const Tensor& tensor, int64_t first, int64_t count, int64_t width) {
  return tensor.defined() ? restrided(tensor, {count * width}, {1}, first * width) : Tensor();
}

LossBuffers::LossBuffers(Workspace& workspace, const LossJob& job)
    : job_(job),
      totals_(workspace.take(Dtype::uint8, {sizeof(LossTotals)})),
      indices_(plain_or_room(workspace, job.indices, Dtype::int64)),
      weights_(plain_or_room(workspace, job.class_weight, job.working)),
      upstream_(job.upstream.rank() > 1 || job.upstream.device() != job.device ||
                        job.widens_upstream
                    ? plain_or_room(workspace, job.upstream,
                                    job.widens_upstream ? job.state_dtype : job.upstream.dtype())
                    : job.upstream),
      state_(plain_or_room(workspace, job.state, job.state_dtype)) {}

void LossBuffers::start(Call& call, const LossKernels& kernels) {
  start_unchecked(call, kernels);
  finish_check();
}

void LossBuffers::finish_check() {
  if (!wait_for_check_) return;
  if (const auto bad = std::exchange(wait_for_check_, nullptr)()) throw bad->error(job_.op);
}

void LossBuffers::start_unchecked(Call& call, const LossKernels& kernels) {
  const auto copy = [&](const Tensor& held, const Tensor& given) {
    if (held.raw_data() == given.raw_data() || given.numel() == 0) return;
    // Converted where it is, a host tensor needs no second buffer on the device.
    const bool crosses = given.device() != held.device();
    held.view(given.shape()).copy_from(crosses ? given.to(held.dtype()) : given, call.context());
  };
  copy(indices_, job_.indices);
  copy(weights_, job_.class_weight);
  copy(upstream_, job_.upstream);
  copy(state_, job_.state);
  if (upstream_.defined()) {
    const Shape flat{job_.rows * job_.values};
    upstream_ = upstream_.rank() > 1 ? upstream_.view(flat) : upstream_.expand(flat);
  }

  auto [bad, wait] = kernels.survey(call, rows(0, job_.rows), job_.check);
  wait_for_check_ = std::move(wait);
  if (!bad) return;
  if (job_.check == TargetCheck::now) throw bad->error(job_.op);
  call.context().stream->defer_error(std::make_exception_ptr(bad->error(job_.op)));
}

LossRows LossBuffers::rows(int64_t first, int64_t count) const {
  return {.rule = job_.rule,
          .working = job_.working,
          .count = count,
          .indices = flat_part(indices_, first, count),
          .weights = weights_,
          .totals = totals_};
}

RowPulls LossBuffers::pulls(int64_t first, int64_t count, const Tensor& state) const {
  return {upstream_.defined()
              ? upstream_.slice(0, first * job_.values, (first + count) * job_.values)
              : Tensor(),
          flat_part(state, first, count, job_.state_width)};
}

Tensor LossBuffers::late_factor() const {
  static_assert(offsetof(LossTotals, late_factor) == 0);
  return front_of(totals_, {3}, Dtype::float32);
}

void declare_losses(std::vector<OpSupport>& table) {
  for (const char* op :
       {"cross_entropy", "cross_entropy_backward", "nll_loss", "nll_loss_backward", "softmax",
        "softmax_backward", "log_softmax", "log_softmax_backward", "linear_cross_entropy",
        "linear_cross_entropy_backward", "linear_cross_entropy_with_gradients", "token_scores",
        "token_scores_backward", "linear_kl_div", "linear_kl_div_backward",
        "linear_kl_div_with_gradients", "contrastive_loss", "contrastive_loss_backward"}) {
    add_rows(table, op, "", is_floating, {Family::losses, Family::products});
  }
}

}  // namespace detail
}  // namespace gunwale
