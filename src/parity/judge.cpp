#include "parity/judge.hpp"

#include <cmath>

#include "core/fail.hpp"

namespace gunwale::parity {
namespace {

using detail::message;

std::string show(Number value, Dtype dtype) {
  if (is_exact(dtype)) return message("{}", static_cast<int64_t>(value.real()));
  const int digits = real_dtype(dtype) == Dtype::float64 ? 17 : 9;
  std::string real = message("{:.{}g}", static_cast<double>(value.real()), digits);
  if (!is_complex(dtype)) return real;
  return message("{}{:+.{}g}j", real, static_cast<double>(value.imag()), digits);
}

std::string show(const Shape& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "(" + text + ")";
}

/// The error of one part of an element as a share of what is allowed, or infinity if it is outside.
/// Rounding is monotonic, so the right answers are the rounded ends of the interval and all
/// between. That covers overflow and subnormals, and an error of 0 leaves the correctly rounded
/// value alone.
Real share_of(Real got, Real want, Real error, Dtype dtype) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
  if (is_exact(dtype) || !std::isfinite(want)) return kInfinity;
  if (!std::isfinite(error)) error = 0;
  if (!(rounded(want - error, dtype) <= got && got <= rounded(want + error, dtype))) {
    return kInfinity;
  }
  if (std::isinf(got) || error == 0) return 0;
  const Real rounding = roundoff(dtype) * std::max(std::abs(got), smallest_normal(dtype));
  return std::max<Real>(std::abs(got - want) - rounding, 0) / error;
}

/// Says which elements of `got` are wrong, or nothing.
std::string compare(const Array& got, const Array& want, const std::vector<Real>& error,
                    const Shape& shape, const std::string& source, double& worst_share) {
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    const Number value = got.values[i];
    Real share = share_of(value.real(), want.values[i].real(), error[i], got.dtype);
    if (is_complex(got.dtype)) {
      share = std::max(share, share_of(value.imag(), want.values[i].imag(), error[i], got.dtype));
    }
    if (std::isfinite(share)) {
      worst_share = std::max(worst_share, static_cast<double>(share));
    } else if (wrong++ == 0) {
      first = i;
    }
  }
  if (wrong == 0) return {};
  return message("element {} is {} but {} has {} (allowed error {:.3g}); wrong: {} of {}",
                 show(index_of(first, shape)), show(got.values[first], got.dtype), source,
                 show(want.values[first], got.dtype), static_cast<double>(error[first]), wrong,
                 want.size());
}

std::string check_form(const Output& got, const Expected& want) {
  const Shape& shape = want.whole_shape ? *want.whole_shape : want.values.shape;
  if (got.shape != shape || got.readings[0].dtype != want.values.dtype) {
    return message("it is {} of {}, not {} of {}", to_string(got.shape),
                   to_string(got.readings[0].dtype), to_string(shape),
                   to_string(want.values.dtype));
  }
  for (const Array& reading : got.readings) {
    if (reading.size() != want.values.size()) return "the worker sent too few or too many values";
  }
  if (want.shares_storage && got.shares_storage != *want.shares_storage) {
    return got.shares_storage ? "it shares the input's storage, and should be a copy"
                              : "it is a copy, and should share the input's storage";
  }
  for (std::size_t axis = 0; want.strides && axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && count_of(shape) > 0 && got.strides.at(axis) != want.strides->at(axis)) {
      return message("its strides are {}, not {}", show(got.strides), show(*want.strides));
    }
  }
  return {};
}

std::string check_reference(const Output& got, const Expected& want, double& share) {
  if (want.check) return want.check(got.readings[0]);
  for (const Array& reading : got.readings) {
    std::string wrong =
        compare(reading, want.values, want.error, got.shape, "the reference", share);
    if (wrong.empty()) continue;
    if (&reading == got.readings.data()) return wrong;
    return message(
        "it should repeat every {} elements, but the repeats from element {} to {} include "
        "others, in which {}",
        reading.size(), got.first_differing, got.last_differing, wrong);
  }
  return {};
}

/// Each side may be off by the error, and the baseline has been rounded too.
std::string check_baseline(const Output& got, const Output& baseline, const Expected& want,
                           const std::string& name, double& share) {
  const Array& theirs = baseline.readings[0];
  std::vector<Real> error = want.error;
  for (int64_t i = 0; i < theirs.size(); ++i) {
    if (error[i] == 0) continue;
    const Real size = std::max(std::abs(theirs.values[i]), smallest_normal(theirs.dtype));
    error[i] = 2 * error[i] + roundoff(theirs.dtype) * size;
  }
  return compare(got.readings[0], theirs, error, got.shape, name, share);
}

Expected allowed_to_torch(Expected want, int roundings) {
  Real largest = 0;
  for (const Number value : want.values.values) {
    if (std::isfinite(std::abs(value))) largest = std::max(largest, std::abs(value));
  }
  for (Real& error : want.error) error += roundings * roundoff(want.values.dtype) * largest;
  return want;
}

std::string check_output(const Case& test, std::size_t index, const Evidence& evidence,
                         const Reply* baseline, double& share) {
  const Expected& strict = test.outputs[index];
  const Expected loose = evidence.is_torch || evidence.baseline_is_torch
                             ? allowed_to_torch(strict, test.torch_roundings)
                             : strict;
  const Expected& want = evidence.is_torch ? loose : strict;
  const Output& got = evidence.reply.outputs[index];
  if (std::string wrong = check_form(got, want); !wrong.empty()) return wrong;
  // Two libraries draw different random numbers, and so do PyTorch's devices.
  const bool comparable =
      baseline != nullptr && (!want.check || (!want.error.empty() && !evidence.baseline_is_torch));
  if (!comparable) return check_reference(got, want, share);
  const Output& theirs = baseline->outputs[index];
  if (const std::string wrong = check_form(theirs, want); !wrong.empty()) {
    return message("on {} {}", evidence.baseline_name, wrong);
  }
  double reference_share = 0;
  std::string by_reference = check_reference(got, want, reference_share);
  std::string by_baseline = check_baseline(got, theirs, loose, evidence.baseline_name, share);
  if (!evidence.is_torch) {
    share = std::max(share, reference_share);
    if (!by_reference.empty()) return by_reference;
  }
  if (!by_baseline.empty() && by_reference.empty()) by_baseline += "; it does match the reference";
  return by_baseline;
}

void fail(Result& result, Failure failure, std::string why) {
  result.outcome = failure == Failure::crash ? Outcome::crashed : Outcome::failed;
  result.failure = failure;
  result.message = std::move(why);
}

std::string error_of(const Reply& reply) { return reply.error_type + ": " + reply.error_message; }

void judge_error_input(const Case& test, const Evidence& evidence, Result& result) {
  const Reply& reply = evidence.reply;
  const Reply* baseline = evidence.baseline;
  const bool raised = !reply.error_type.empty();
  const bool baseline_accepts = baseline != nullptr && baseline->error_type.empty();
  if (baseline != nullptr) result.baseline = evidence.baseline_name;
  if (evidence.is_torch && baseline_accepts && !raised) return;
  if (!raised) {
    return fail(result, Failure::no_error,
                evidence.is_torch && baseline != nullptr
                    ? message("it returned, but {} raises {}", result.baseline, error_of(*baseline))
                    : message("it returned, and should raise {}",
                              evidence.is_torch ? "an error" : test.error_type));
  }
  result.message = error_of(reply);
  if (baseline_accepts) {
    return fail(result, Failure::refused,
                message("{}, but {} accepts the call", error_of(reply), result.baseline));
  }
  if (evidence.is_torch) {
    if (baseline != nullptr && baseline->error_type != reply.error_type) {
      fail(result, Failure::wrong_error,
           message("{}, but {} raises {}", error_of(reply), result.baseline, error_of(*baseline)));
    }
  } else if (reply.error_type != test.error_type ||
             reply.error_message.find(test.error_words) == std::string::npos) {
    fail(
        result, Failure::wrong_error,
        message("{}; expected {} with \"{}\"", error_of(reply), test.error_type, test.error_words));
  } else if (reply.error_type == "Unsupported") {
    result.outcome = Outcome::unsupported;
  }
}

}  // namespace

void judge(const Case& test, const Evidence& evidence, Result& result) {
  const Reply& reply = evidence.reply;
  const Reply* baseline = evidence.baseline;
  if (!reply.broken.empty()) {
    return fail(result, Failure::crash, "the call left the device unusable: " + reply.broken);
  }
  if (!reply.overrun.empty()) return fail(result, Failure::overrun, reply.overrun);
  if (evidence.is_torch && reply.error_type == "Unsupported") {
    result.outcome = Outcome::unsupported;
    result.message = reply.error_message;
    return;
  }
  if (baseline != nullptr && evidence.baseline_is_torch && baseline->error_type == "Unsupported") {
    return judge(test, {reply, evidence.is_torch}, result);
  }
  if (!test.error_type.empty()) return judge_error_input(test, evidence, result);
  if (!reply.error_type.empty()) {
    if (evidence.is_torch && baseline != nullptr && baseline->error_type == reply.error_type) {
      result.outcome = Outcome::unsupported;
      result.message = message("{}, as on {}", error_of(reply), evidence.baseline_name);
      return;
    }
    return fail(result, reply.error_from_queue ? Failure::queue_error : Failure::refused,
                error_of(reply));
  }
  if (!evidence.is_torch && evidence.baseline_is_torch && baseline != nullptr &&
      !baseline->error_type.empty()) {
    return fail(
        result, Failure::no_error,
        message("it returned, but {} raises {}", evidence.baseline_name, error_of(*baseline)));
  }
  if (reply.outputs.size() != test.outputs.size()) {
    return fail(result, Failure::wrong_value,
                message("it gave {} outputs, not {}", reply.outputs.size(), test.outputs.size()));
  }
  if (baseline != nullptr && baseline->outputs.size() != test.outputs.size()) baseline = nullptr;
  if (baseline != nullptr) result.baseline = evidence.baseline_name;
  for (std::size_t i = 0; i < test.outputs.size(); ++i) {
    const std::string wrong = check_output(test, i, evidence, baseline, result.error_share);
    if (wrong.empty()) continue;
    return fail(result, Failure::wrong_value,
                test.outputs.size() == 1 ? wrong : message("output {}: {}", i, wrong));
  }
}

}  // namespace gunwale::parity
