// What the comparison with PyTorch cannot show: limits, threads, overlap, range and errors.
#include <cmath>
#include <limits>

#include "gunwale/ops.hpp"
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

using Complex = std::complex<double>;
using Values = std::vector<double>;
using std::int64_t;

SUITE_ON_EVERY_KERNEL(ArrayOps);

template <class T = double>
Tensor tensor(const std::vector<T>& values, const Shape& shape = {}) {
  const Shape sizes = shape.empty() ? Shape{std::ssize(values)} : shape;
  return Tensor::from_values(values, sizes).to(ArrayOps::GetParam().device);
}

ops::CreateOptions in(Dtype dtype) { return {dtype, ArrayOps::GetParam().device}; }
Tensor noise(const Shape& shape, Dtype dtype) { return ops::randn(shape, shape[0], in(dtype)); }
Values values_of(const Tensor& x) { return x.to_vector<double>(); }
Complex only(const Tensor& x) { return ops::item(x).complex(); }
double largest_gap(const Tensor& a, const Tensor& b) {
  return only(ops::amax(ops::abs(ops::sub(a, b)))).real();
}

TEST_P(ArrayOps, CasesThatBreakOtherLibraries) {
  const Tensor sum = ops::add(tensor<std::complex<float>>({{1, 2}}), 1);
  EXPECT_EQ(sum.dtype(), Dtype::complex64);
  EXPECT_EQ(only(sum), Complex(2, 2));
  const Tensor view = ops::t(tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  EXPECT_EQ(values_of(ops::add_(view, 1)), (Values{2, 5, 3, 6, 4, 7}));
  const Tensor ten = ops::ones({10}, in(Dtype::float32));
  EXPECT_ERROR(InvalidArgument, "got 5 and 10", ops::dot(ten.slice(0, 0, 5), ten));
  EXPECT_ERROR(InvalidArgument, "two vectors", ops::dot(ten, ten.view({10, 1})));
  EXPECT_EQ(only(ops::mean(ops::full({100000}, 8, in(Dtype::float16)))), Complex(8));
  EXPECT_EQ(only(ops::to(tensor<std::complex<float>>({{0, 1}}), Dtype::boolean)), Complex(1));
}

TEST_P(ArrayOps, InPlaceOperandsAreReadAsTheyWere) {
  const Tensor x = ops::linspace(0, 9999, 10000, in(Dtype::float32));
  ops::add_(x, ops::slice(x, 0, {}, {}, -1));
  EXPECT_EQ(values_of(x), Values(10000, 9999));
  ops::div_(x, x.select(0, 0));
  EXPECT_EQ(values_of(x), Values(10000, 1));
  const Tensor z = tensor<std::complex<float>>({{3, 4}});
  EXPECT_EQ(only(ops::mul_(z, z.conj())), Complex(25));
  EXPECT_EQ(only(ops::zero_(z.expand({5}).slice(0, 0, 3)).select(0, 2)), Complex(0));
  EXPECT_ERROR(InvalidArgument, "share memory", ops::add_(z.expand({2}), 1));
}

TEST_P(ArrayOps, ComplexFunctionsOverflowOnlyWithTheAnswer) {
  for (const auto& [dtype, exponent] : {std::pair{Dtype::complex64, 124},
                                        {Dtype::complex64, -140},
                                        {Dtype::complex128, 1020},
                                        {Dtype::complex128, -1060}}) {
    if (!takes("abs", dtype)) continue;
    const double scale = std::ldexp(1, exponent);
    const auto at = [&, type = dtype](Complex z) { return ops::full({1}, z * scale, in(type)); };
    const Tensor z = at({-9, 12});
    EXPECT_EQ(only(ops::abs(z)).real(), 15 * scale);
    EXPECT_EQ(only(ops::div(at({-14, 14}), at({14, 14}))), Complex(0, 1));
    EXPECT_EQ(only(ops::sqrt(at({-5, 12}))), Complex(2, 3) * std::sqrt(scale));
    EXPECT_NEAR(only(ops::log(z)).real(), std::log(15) + exponent * std::log(2), 1e-5);
    EXPECT_NEAR(only(ops::sgn(at({15, 15}))).imag(), std::sqrt(0.5), 1e-7);
  }
  if (takes("exp", Dtype::complex128)) {
    const Complex large = only(ops::exp(tensor<Complex>({{709.9, 0.8}})));
    EXPECT_NEAR(large.real() / std::exp(709.0), std::exp(709.9 - 709) * std::cos(0.8), 1e-14);
  }
  const Tensor huge = ops::full({999}, 0x1p127, in(Dtype::bfloat16));
  EXPECT_EQ(only(ops::mean(huge)).real(), 0x1p127);
  const double most = std::numeric_limits<float>::max();
  EXPECT_EQ(only(ops::mean(ops::full({99}, most, in(Dtype::float32)))).real(), most);
}

TEST_P(ArrayOps, ExpAndLogAreAccurateOverTheirRange) {
  for (const auto& [dtype, reach, bound] :
       {std::tuple{Dtype::float32, 87.0, 0x1p-21}, {Dtype::float64, 708.0, 0x1p-50}}) {
    if (!takes("exp", dtype)) continue;
    const Tensor x = ops::linspace(-reach, reach + 1.5, 2003, in(dtype));
    const Values arguments = values_of(x);
    const Values powers = values_of(ops::exp(x));
    const Values logs = values_of(ops::log(ops::exp(x)));
    for (std::size_t i = 0; i < powers.size(); ++i) {
      ASSERT_NEAR(powers[i] / std::exp(arguments[i]), 1, bound) << arguments[i];
      ASSERT_NEAR(logs[i] / std::log(powers[i]), 1, bound) << arguments[i];
    }
  }
}

TEST_P(ArrayOps, IntegersWrapAndDoNotTrap) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  const Tensor least = tensor<int64_t>({kLeast});
  EXPECT_EQ(ops::item(ops::div(least, -1, ops::Rounding::floor)).integer(), kLeast);
  EXPECT_EQ(ops::item(ops::abs(least)).integer(), kLeast);
  EXPECT_EQ(ops::item(ops::add(least, 1)).integer(), kLeast + 1);
  EXPECT_ERROR(InvalidArgument, "division by zero", ops::div(least, 0, ops::Rounding::trunc));
  EXPECT_ERROR(InvalidArgument, "division by zero",
               ops::div(least, tensor<int64_t>({1, 0}), ops::Rounding::floor));
}

TEST_P(ArrayOps, Float64SumsAreAccurateAndIgnoreTheThreads) {
  SKIP_UNLESS_TAKEN("sum", Dtype::float64);
  const Tensor x = noise({1200, 1000}, Dtype::float64);
  for (const Shape& dim : {Shape{}, Shape{0}, Shape{1}}) {
    EXPECT_EQ(values_of(ops::sum(x, dim, false, {}, {.threads = 1})), values_of(ops::sum(x, dim)));
  }
  // A running sum of these is wrong by 1e-11.
  const Tensor tenths = ops::full({}, 0.1, in(Dtype::float64)).expand({1 << 20, 16});
  EXPECT_NEAR(only(ops::mean(tenths)).real(), 0.1, 1e-14);
  EXPECT_NEAR(values_of(ops::mean(tenths, {0}))[15], 0.1, 1e-14);
}

TEST_P(ArrayOps, AHalfSumMayOverflowFloat32OnTheWay) {
  std::vector<double> values(64 * 64, 0x1p127);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] *= (i / 32 + i / 2048) % 2 == 0 ? 1 : -1;
  const Tensor x = tensor(values, {64, 64}).to(Dtype::bfloat16);
  for (const int64_t dim : {0, 1}) EXPECT_EQ(values_of(ops::sum(x, {dim})), Values(64, 0));
}

TEST_P(ArrayOps, Float64RandomStreamsAreFixed) {
  SKIP_UNLESS_TAKEN("rand", Dtype::float64);
  // Philox4x32-10's published answer for a zero key and counter is 6627e8d5 e169c58d bc57ac4c
  // 9b00dbd8.
  EXPECT_EQ(values_of(ops::rand({2}, 0, in(Dtype::float64))),
            (Values{0xe169c58d6627ep-52, 0x9b00dbd8bc57ap-52}));
  const Tensor here = ops::randn({70001}, 3, in(Dtype::complex128));
  const Tensor host = ops::randn({200000}, 3, {Dtype::complex128});
  EXPECT_EQ(largest_gap(here.to(Device::cpu()), host.slice(0, 0, 70001)), 0);
  const Values uniform = values_of(ops::rand({2000}, 3, in(Dtype::float64)));
  const Values normal = values_of(ops::randn({2000}, 3, in(Dtype::float64)));
  for (std::size_t i = 0; i < normal.size(); i += 2) {
    const double radius = std::sqrt(-2 * std::log(1 - uniform[i]));
    ASSERT_NEAR(std::hypot(normal[i], normal[i + 1]) / radius, 1, 1e-15);
  }
  EXPECT_NE(only(ops::randn({}, {}, in(Dtype::float64))),
            only(ops::randn({}, {}, in(Dtype::float64))));
  const Tensor mask = ops::bernoulli_mask({10000}, 0.2, 1, in(Dtype::boolean));
  EXPECT_NEAR(only(ops::sum(mask)).real(), 2000, 160);
}

TEST_P(ArrayOps, WorkIsTiledToTheBudget) {
  SKIP_UNLESS_TAKEN("linalg.inv", Dtype::complex128);
  const Context tight{.limits = {.memory = 16 << 10}};
  const Tensor a = noise({40, 12, 12}, Dtype::complex128);
  const int64_t before = memory_stats(device()).current_bytes;
  reset_peak_memory(device());
  const Tensor inverse = ops::linalg::inv(a, device().is_cpu() ? tight : Context{});
  if (device().is_cpu()) {
    EXPECT_LE(memory_stats(device()).peak_bytes - before, a.nbytes() + tight.limits.memory);
  }
  EXPECT_LT(largest_gap(ops::matmul(a, inverse), ops::eye(12, {}, in(Dtype::float64))), 1e-11);

  const Tensor left = noise({2, 90, 150}, Dtype::complex128).conj();
  const Tensor right = noise({150, 70}, Dtype::complex128);
  // Room for the kernels' own scratch, and for a part of the copies.
  const Context some{.limits = {.memory = device().is_cpu() ? 720 << 10 : 1104 << 10},
                     .threads = 1};
  EXPECT_LT(largest_gap(ops::matmul(left, right, some), ops::matmul(left, right)), 1e-12);

  const Context none{.limits = {.memory = 0, .max_buffer = 1 << 20}};
  EXPECT_EQ(ops::sum(a, {1}, false, {}, none).shape(), (Shape{40, 12}));
  EXPECT_ERROR(OutOfMemory, "memory budget", ops::linalg::det(a, none));
  EXPECT_ERROR(OutOfMemory, "largest buffer", ops::neg(a.expand({99, 40, 12, 12}), none));
}

TEST_P(ArrayOps, LinalgNamesTheMatrixThatFails) {
  SKIP_UNLESS_TAKEN("linalg.inv", Dtype::float64);
  const Tensor pair = tensor({2, 1, 1, 2, 1, 2, 2, 4}, {2, 2, 2});
  EXPECT_ERROR(InvalidArgument, "matrix 1 of the batch is singular", ops::linalg::inv(pair));
  EXPECT_ERROR(InvalidArgument, "the matrix is singular",
               ops::linalg::solve(pair.select(0, 1), tensor({1, 1})));
  EXPECT_ERROR(InvalidArgument, "minor of order 2", ops::linalg::cholesky(pair));
  EXPECT_EQ(values_of(ops::linalg::det(pair)), (Values{3, 0}));
  EXPECT_ERROR(Unsupported, "linalg.inv: unsupported dtype complex32",
               ops::linalg::inv(ops::to(pair, Dtype::complex32)));
  const Tensor wide = tensor({0x1p600, 0, 0, 0, 0x1p600, 0, 0, 0, 0x1p-700}, {3, 3});
  EXPECT_EQ(only(ops::linalg::det(wide)).real(), 0x1p500);
  const Tensor r = ops::linalg::qr(tensor({3e200, 4e200}, {2, 1})).r;
  EXPECT_DOUBLE_EQ(only(r).real(), -5e200);
  if (!device().is_cpu()) return;
  const Tensor dependent = tensor({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  EXPECT_ERROR(InvalidArgument, "singular", ops::linalg::inv(dependent));
}

TEST(ArrayViews, OfViewsShareOneStorage) {
  const Tensor base = ops::zeros({3, 4}, {Dtype::complex64});
  Tensor view = base.slice(1, 1, 3);
  for (int i = 0; i < 100; ++i) view = ops::view_as_complex(ops::view_as_real(view));
  EXPECT_EQ(view.storage_handle(), base.storage_handle());
  EXPECT_EQ(ops::imag(view).offset(), 3);
}

TEST(ArrayCalls, BindArgumentsByNameAndRefuseBadOnes) {
  const Tensor x = ops::ones({2, 3});
  const auto call = [](std::string_view op, const std::vector<ops::Value>& values) {
    return ops::call(op, {values});
  };
  const ops::Value sum = ops::call("sum", {{x}, {{"keepdim", true}, {"dim", int64_t{1}}}});
  EXPECT_EQ(std::get<Tensor>(sum).shape(), (Shape{2, 1}));
  EXPECT_ERROR(InvalidArgument, "no op 'fft'", call("fft", {x}));
  EXPECT_ERROR(InvalidArgument, "other is missing", call("add", {x}));
  EXPECT_ERROR(InvalidArgument, "at most 1 arguments", call("neg", {x, x}));
  EXPECT_ERROR(InvalidArgument, "k must be an integer, got a float", call("topk", {x, 1.0}));
  EXPECT_ERROR(InvalidArgument, "given twice", ops::call("neg", {{x}, {{"input", x}}}));
  EXPECT_ERROR(InvalidArgument, "undefined", ops::add(x, Tensor()));
  EXPECT_ERROR(InvalidArgument, "2 x 3 and 3 x 2 do not broadcast", ops::add(x, ops::t(x)));
  EXPECT_ERROR(InvalidArgument, "cannot be cast", ops::mul_(x, Complex(0, 1)));
  EXPECT_ERROR(InvalidArgument, "without overflow", ops::full({1}, 128, {Dtype::int8}));
  EXPECT_ERROR(InvalidArgument, "use reshape", ops::view(ops::t(x), {6}));
  EXPECT_ERROR(InvalidArgument, "invalid for 6 elements", ops::reshape(x, {4, -1}));
  EXPECT_ERROR(InvalidArgument, "more than once", ops::sum(x, {1, -1}));
  EXPECT_ERROR(InvalidArgument, "size 0", ops::amax(x.slice(0, 0, 0)));
  EXPECT_ERROR(InvalidArgument, "kernel spans 3", ops::unfold(x.unsqueeze(0), {3}));
  EXPECT_ERROR(OutOfRange, "dim 2 is outside [-2, 1]", ops::topk(x, 1, 2));
  const Tensor endless = x.select(0, 0).expand({int64_t{1} << 40, 3});
  EXPECT_ERROR(
      Cancelled, "sum",
      ops::sum(endless.slice(0, 0, 1 << 22), {}, false, {}, {.cancelled = [] { return true; }}));
  EXPECT_ERROR(InvalidArgument, "pieces", ops::split(endless, 1));
}

}  // namespace
}  // namespace gunwale::test
