// Dtypes, sizes, devices, metrics and the op table: their names, and the values that they stand
// for.
#include <algorithm>
#include <cmath>
#include <set>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

/// Every value survives a round trip, and every midpoint rounds to the even neighbour.
template <class Half>
void expect_rounds_once(std::uint16_t infinity_bits) {
  const auto value_of = [](int bits) {
    Half half;
    half.bits = static_cast<std::uint16_t>(bits);
    return static_cast<double>(half);
  };
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const double low = value_of(bits);
    const double gap =
        bits + 1 < infinity_bits ? value_of(bits + 1) - low : low - value_of(bits - 1);
    const double middle = low + gap / 2;
    ASSERT_EQ(Half(low).bits, bits);
    ASSERT_EQ(Half(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    // Going by way of float32 would move these two onto the midpoint.
    ASSERT_EQ(Half(std::nextafter(middle, 0)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, kInf)).bits, bits + 1);
  }
  EXPECT_EQ(value_of(infinity_bits), kInf);
  EXPECT_EQ(Half(1e300).bits, infinity_bits);
  EXPECT_TRUE(std::isnan(static_cast<double>(Half(kNaN))));
}

TEST(Halves, Float16RoundsOnceToNearestEven) {
  EXPECT_EQ(Float16(1).bits, 0x3c00);
  EXPECT_EQ(Float16(65504).bits, 0x7bff);
  EXPECT_EQ(Float16(0x1p-24).bits, 1);
  expect_rounds_once<Float16>(0x7c00);
}

TEST(Halves, BFloat16RoundsOnceToNearestEven) {
  EXPECT_EQ(BFloat16(1.007).bits, 0x3f81);
  EXPECT_EQ(BFloat16(0x1p-133).bits, 1);
  expect_rounds_once<BFloat16>(0x7f80);
}

TEST(Dtypes, NamesSizesAndKinds) {
  std::string table;
  for (const Dtype dtype : all_dtypes()) {
    EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
    table += to_string(dtype) + '=' + std::to_string(item_size(dtype));
    if (is_floating(dtype)) table += 'f';
    if (is_complex(dtype)) table += ':' + to_string(real_dtype(dtype));
    table += ' ';
  }
  EXPECT_EQ(table,
            "bool=1 uint8=1 int8=1 int16=2 int32=4 int64=8 float16=2f bfloat16=2f float32=4f "
            "float64=8f complex32=4:float16 complex64=8:float32 complex128=16:float64 ");
  EXPECT_ERROR(InvalidArgument, "bfloat16", parse_dtype("float8"));
}

TEST(Metrics, NamesAndAliases) {
  EXPECT_EQ(all_metrics().size(), 21U);
  for (const Metric metric : all_metrics()) EXPECT_EQ(parse_metric(to_string(metric)), metric);
  EXPECT_EQ(parse_metric("jensenshannon"), Metric::jensenshannon);
  EXPECT_EQ(parse_metric("l1"), Metric::cityblock);
  EXPECT_EQ(parse_metric("manhattan"), Metric::cityblock);
  EXPECT_EQ(parse_metric("l2"), Metric::euclidean);
  EXPECT_ERROR(InvalidArgument, "mahalanobis", parse_metric("euclid"));
}

TEST(Sizes, AreReadInBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_bytes("12"), 12);
  EXPECT_EQ(parse_bytes("512MiB"), 536'870'912);
  EXPECT_EQ(parse_bytes("20.25 GiB"), 21'743'271'936);
  EXPECT_EQ(parse_bytes("2GB"), 2'000'000'000);
  for (const char* text : {"", "GiB", "-1", "1.2.3", "2 apples", "nan", "99999999999PiB"}) {
    EXPECT_ERROR(InvalidArgument, text, parse_bytes(text));
  }
}

TEST(Sizes, AreWrittenWithTwoDecimals) {
  EXPECT_EQ(format_bytes(12), "12 B");
  EXPECT_EQ(format_bytes(1024), "1.00 KiB");
  EXPECT_EQ(format_bytes(80'000'000'000), "74.51 GiB");
  EXPECT_EQ(format_bytes(kUnlimited), "8.00 EiB");
}

TEST(DeviceLimits, ProfileAndTightening) {
  const Limits mps = Limits::profile("mps");
  EXPECT_EQ(mps.max_elements, 4'294'967'295);
  EXPECT_EQ(mps.max_buffer, 21'743'271'936);
  EXPECT_ERROR(InvalidArgument, "mps", Limits::profile("m1"));
  EXPECT_EQ((Limits{1, 9, 3, 9, 5}.tightened({9, 2, 9, 4, 9})), (Limits{1, 2, 3, 4, 5}));
  EXPECT_EQ(to_string(Limit::max_elements), "max_elements");
}

TEST(Devices, Names) {
  EXPECT_EQ(parse_device("cpu"), Device::cpu());
  EXPECT_EQ(parse_device("cuda"), Device::cuda(0));
  EXPECT_EQ(to_string(parse_device("cuda:3")), "cuda:3");
  EXPECT_EQ(parse_device("vulkan:1"), (Device{DeviceType::vulkan, 1}));
  EXPECT_EQ(parse_device("auto"), best_device());
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_ERROR(InvalidArgument, text, parse_device(text));
  }
}

TEST(Devices, TheListStartsWithTheHost) {
  const std::vector<DeviceInfo> found = devices();
  EXPECT_EQ(found.at(0).device, Device::cpu());
  EXPECT_EQ(found.size() > 1, has_cuda() || has_vulkan());
  for (const DeviceInfo& info : found) {
    EXPECT_FALSE(info.architecture.empty());
    EXPECT_EQ(info.processors > 0, info.device.type != DeviceType::vulkan);
    EXPECT_GT(info.limits.available, 0);
    EXPECT_LE(info.limits.available, info.total_memory);
  }
  EXPECT_ERROR(DeviceError, "cuda", device_info(Device::cuda(99)));
}

TEST(OpTable, ListsEveryMetricOfEveryOpOnce) {
  std::set<std::string> cells;
  for (const OpSupport& row : op_table()) {
    EXPECT_TRUE(cells.insert(row.op + ' ' + row.variant + ' ' + to_string(row.device)).second);
  }
  for (const std::string op : {"cdist", "pdist", "knn", "radius_neighbors", "rank"}) {
    for (const Metric metric : all_metrics()) {
      const std::string cell = op + ' ' + to_string(metric);
      EXPECT_TRUE(cells.contains(cell + " cpu") && cells.contains(cell + " cuda")) << cell;
    }
  }
}

TEST(OpTable, DecidesWhatIsSupported) {
  for (const OpSupport& row : op_table()) {
    for (const Dtype dtype : all_dtypes()) {
      const auto ask = [&] { require_support(row.op, row.variant, dtype, {row.device}); };
      if (std::count(row.dtypes.begin(), row.dtypes.end(), dtype) > 0) {
        EXPECT_NO_THROW(ask());
      } else {
        EXPECT_ERROR(Unsupported, "unsupported dtype " + to_string(dtype), ask());
      }
    }
  }
  EXPECT_ERROR(Unsupported, "fft", require_support("fft", "", Dtype::float32, Device::cpu()));
}

}  // namespace
}  // namespace gunwale::test
