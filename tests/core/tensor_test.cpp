// Views, copies, conversions and the accounting of memory.
#include <complex>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

Tensor two_by_three() { return tensor({1, 2, 3, 4, 5, 6}, {2, 3}); }

TEST(Views, DescribeTheirLayout) {
  EXPECT_FALSE(Tensor().defined());
  const Tensor base = Tensor::empty({2, 3, 4}, Dtype::int16);
  EXPECT_EQ(base.strides(), (Shape{12, 4, 1}));
  EXPECT_EQ(base.nbytes(), 48);
  EXPECT_TRUE(base.is_contiguous());

  const Tensor view = base.slice(-1, 1, 4, 2).select(0, 1);
  EXPECT_EQ(view.shape(), (Shape{3, 2}));
  EXPECT_EQ(view.strides(), (Shape{4, 2}));
  EXPECT_EQ(view.offset(), 13);
  EXPECT_EQ(view.storage_handle(), base.storage_handle());
  EXPECT_EQ(view.data<std::int16_t>(), base.data<std::int16_t>() + 13);
  EXPECT_FALSE(view.is_contiguous());
  EXPECT_EQ(to_string(view.unsqueeze(-1).shape()), "3 x 2 x 1");
  EXPECT_EQ(to_string(Shape{}), "scalar");
}

TEST(Views, RefuseWhatDoesNotFit) {
  const Tensor base = two_by_three();
  EXPECT_ERROR(OutOfRange, "2", base.size(2));
  EXPECT_ERROR(OutOfRange, "-3", base.transpose(0, -3));
  EXPECT_ERROR(OutOfRange, "4", base.slice(1, 0, 4));
  EXPECT_ERROR(OutOfRange, "2", base.select(0, 2));
  EXPECT_ERROR(InvalidArgument, "step", base.slice(1, 0, 3, 0));
  EXPECT_ERROR(InvalidArgument, "2 x 4", base.expand({2, 4}));
  EXPECT_ERROR(InvalidArgument, "7", base.view({7}));
  EXPECT_ERROR(InvalidArgument, "contiguous", base.transpose(0, 1).view({6}));
  EXPECT_ERROR(InvalidArgument, "float64", base.data<double>());
  EXPECT_ERROR(InvalidArgument, "3 x 2", base.copy_from(base.transpose(0, 1)));
  EXPECT_ERROR(InvalidArgument, "", Tensor::from_values(std::vector<float>(5), {2, 3}));
  EXPECT_ERROR(InvalidArgument, "-1", Tensor::empty({-1}, Dtype::int8));
  EXPECT_ERROR(InvalidArgument, "", Tensor::empty(Shape(Tensor::kMaxRank + 1, 1), Dtype::int8));
}

TEST(Views, WrapTheCallersMemoryAndKeepItsOwner) {
  auto owner = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4});
  const std::weak_ptr<void> watcher = owner;
  float* data = owner->data();
  Tensor view = Tensor::wrap(data + 3, {2, 2}, Dtype::float32, Device::cpu(), {-1, -2}, owner);
  owner.reset();
  view = view.transpose(0, 1);
  EXPECT_TRUE(holds(view, {4, 3, 2, 1}));
  EXPECT_ERROR(InvalidArgument, "aligned",
               Tensor::wrap(reinterpret_cast<char*>(data) + 1, {1}, Dtype::float32));
  EXPECT_ERROR(InvalidArgument, "null", Tensor::wrap(nullptr, {1}, Dtype::float32));
  EXPECT_ERROR(InvalidArgument, "strides",
               Tensor::wrap(data, {3}, Dtype::float32, Device::cpu(), {kUnlimited / 2}));
  EXPECT_FALSE(watcher.expired());
  view = {};
  EXPECT_TRUE(watcher.expired());
}

SUITE_ON_EVERY_DEVICE(Tensors);

TEST_P(Tensors, ViewsReadTheRightElements) {
  const Tensor base = put(two_by_three());
  EXPECT_TRUE(holds(base.transpose(0, 1), {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(holds(base.slice(1, 0, 3, 2), {1, 3, 4, 6}));
  EXPECT_TRUE(holds(base.select(1, 1).unsqueeze(1).expand({2, 2}), {2, 2, 5, 5}));
  EXPECT_TRUE(holds(base.view({3, 2}).select(0, 2), {5, 6}));
  EXPECT_TRUE(holds(reversed(base, 1), {3, 2, 1, 6, 5, 4}));
  EXPECT_TRUE(holds(base.slice(0, 2, 2), {}));
}

TEST_P(Tensors, WritingThroughATransposeReachesTheBase) {
  const Tensor base = copy_of(two_by_three(), device());
  base.transpose(0, 1).copy_from(put(tensor({2, 5, 3, 6, 4, 7}, {3, 2})));
  EXPECT_TRUE(holds(base, {2, 3, 4, 5, 6, 7}));
}

TEST_P(Tensors, LazyFlagsApplyToReadsAndWrites) {
  using Values = std::vector<std::complex<float>>;
  const Tensor z = Tensor::from_values(Values{{1, 2}}, {1}).to(device());
  EXPECT_EQ(z.conj().raw_data(), z.raw_data());
  EXPECT_FALSE(z.conj().conj().is_conj());
  EXPECT_FALSE(z.neg_view().contiguous().is_neg());
  EXPECT_EQ(z.conj().to_vector<std::complex<float>>(), (Values{{1, -2}}));
  EXPECT_EQ(z.conj().neg_view().to_vector<std::complex<float>>(), (Values{{-1, 2}}));
  z.conj().copy_from(put(Tensor::from_values(Values{{3, 4}}, {1})));
  EXPECT_EQ(z.to_vector<std::complex<float>>(), (Values{{3, -4}}));
}

TEST_P(Tensors, EveryDtypeConvertsToEveryOtherInEveryLayout) {
  std::vector<double> bits(5 * 37);
  for (double& bit : bits) bit = static_cast<double>(below(2));
  for (const Dtype from : all_dtypes()) {
    for (const Dtype to : all_dtypes()) {
      const Layout read = one_of(kStridedLayouts);
      const Layout written = one_of(kStridedLayouts);
      begin_case(to_string(from) + ' ' + to_string(read) + " to " + to_string(to) + ' ' +
                 to_string(written));
      const Tensor source = put(tensor(bits, {5, 37}, from));
      const Tensor target = with_layout(filled(1, {5, 37}, to).to(device()), written);
      target.copy_from(with_layout(source, read));
      EXPECT_TRUE(holds(target, bits));
      EXPECT_TRUE(holds(source.to(to), bits));
    }
  }
}

TEST_P(Tensors, ConversionsRoundAndSaturate) {
  const auto convert = [](const std::vector<double>& values, Dtype dtype) {
    const auto count = static_cast<std::int64_t>(values.size());
    return tensor(values, {count}, Dtype::float64).to(device()).to(dtype);
  };
  EXPECT_TRUE(holds(convert({300, -300, kInf}, Dtype::int8), {127, -128, 127}));
  EXPECT_TRUE(holds(convert({-1, 256}, Dtype::uint8), {0, 255}));
  EXPECT_EQ(convert({1e19}, Dtype::int64).to_vector<std::int64_t>().at(0), kUnlimited);
  EXPECT_TRUE(holds(convert({0, -0.25, 7}, Dtype::boolean), {0, 1, 1}));
  EXPECT_TRUE(holds(convert({2049, 2051, 2049.00001, 65520, kNaN}, Dtype::float16),
                    {2048, 2052, 2050, kInf, kNaN}));
  EXPECT_TRUE(holds(convert({257, 259, 257.000001}, Dtype::bfloat16), {256, 260, 258}));
  const Tensor z = Tensor::from_values(std::vector<std::complex<double>>{{3, 4}}, {1});
  EXPECT_TRUE(holds(z.to(device()).to(Dtype::float32), {3}));
}

TEST_P(Tensors, CopiesAreMadeOnlyWhenNeeded) {
  const Tensor base = two_by_three().to(device());
  EXPECT_EQ(base.to(device()).to(Dtype::float32).contiguous().raw_data(), base.raw_data());
  EXPECT_TRUE(base.transpose(0, 1).contiguous().is_contiguous());
}

TEST_P(Tensors, ACopyMayOverlapItsSource) {
  const Tensor square = tensor({1, 2, 3, 4}, {2, 2}).to(device());
  square.copy_from(square.transpose(0, 1));
  EXPECT_TRUE(holds(square, {1, 3, 2, 4}));
  EXPECT_ERROR(InvalidArgument, "", square.select(0, 0).expand({2, 2}).copy_from(square));
}

TEST_P(Tensors, AllocationKeepsToTheLimits) {
  const auto limit_hit = [](const Shape& shape, const Limits& limits) {
    const auto error =
        out_of_memory([&] { Tensor::empty(shape, Dtype::float32, device(), {.limits = limits}); });
    return error ? error->limit() : Limit::none;
  };
  EXPECT_EQ(limit_hit({10}, {.available = 40, .max_buffer = 40, .max_elements = 10}), Limit::none);
  EXPECT_EQ(limit_hit({10}, {.available = 39}), Limit::available);
  EXPECT_EQ(limit_hit({10}, {.max_buffer = 39}), Limit::max_buffer);
  EXPECT_EQ(limit_hit({10}, {.max_elements = 9}), Limit::max_elements);
  const bool has_largest_buffer = device_info(device()).limits.max_buffer != kUnlimited;
  EXPECT_EQ(limit_hit({1LL << 45}, {}), has_largest_buffer ? Limit::max_buffer : Limit::available);
  EXPECT_NE(limit_hit({1LL << 32, 1LL << 32}, {}), Limit::none);
  EXPECT_EQ(limit_hit({1LL << 40, 0, 1LL << 40}, {}), Limit::none);
}

TEST_P(Tensors, MemoryIsCountedUntilTheLastViewGoes) {
  const std::int64_t before = memory_stats(device()).current_bytes;
  reset_peak_memory(device());
  Tensor view = Tensor::empty({1024}, Dtype::float32, device()).slice(0, 0, 1);
  EXPECT_EQ(memory_stats(device()).current_bytes, before + 4096);
  view = {};
  release_cached_memory(device());
  EXPECT_EQ(memory_stats(device()).current_bytes, before);
  EXPECT_EQ(memory_stats(device()).peak_bytes, before + 4096);
  reset_peak_memory(device());
  EXPECT_EQ(memory_stats(device()).peak_bytes, before);
}

}  // namespace
}  // namespace gunwale::test
