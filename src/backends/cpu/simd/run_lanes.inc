// Moves floating runs to and from plain arrays at SIMD speed. Included once for each instruction
// set, inside its namespace, after short_floats.inc.

HWY_INLINE Run advanced(Run run, int64_t elements) {
  const int64_t item = run.dtype == Dtype::float64 ? 8 : (run.dtype == Dtype::float32 ? 4 : 2);
  run.data = static_cast<std::byte*>(run.data) + elements * run.stride * item;
  return run;
}

template <class T>
HWY_NOINLINE void load_run(T* HWY_RESTRICT to, const Run& from, int64_t count) {
  if (from.stride != 1 || from.neg || (sizeof(T) == 8 && from.dtype != Dtype::float32)) {
    return convert_run({to, dtype_of<T>}, from, count);
  }
  const auto* HWY_RESTRICT halves = static_cast<const std::uint16_t*>(from.data);
  int64_t j = 0;
  if (from.dtype == Dtype::float32) {
    std::copy_n(static_cast<const float*>(from.data), count, to);
  } else if (from.dtype == Dtype::bfloat16) {
    for (; j < count; ++j) to[j] = bfloat16_to_float(halves[j]);
  } else if (from.dtype == Dtype::float16) {
    if constexpr (kLoadsShortFloats && sizeof(T) == 4) {
      const hn::ScalableTag<T> wide;
      constexpr int64_t kCount = hn::MaxLanes(wide);
      for (; j + kCount <= count; j += kCount) {
        hn::StoreU(load_as(wide, static_cast<const Float16*>(from.data) + j), wide, to + j);
      }
    }
    for (; j < count; ++j) to[j] = float16_to_float(halves[j]);
  } else {
    convert_run({to, dtype_of<T>}, from, count);
  }
}

template <class T>
HWY_NOINLINE void store_run(const Run& to, T* HWY_RESTRICT from, int64_t count) {
  if (to.stride != 1 || to.neg || (sizeof(T) == 8 && to.dtype != Dtype::float32)) {
    return convert_run(to, {from, dtype_of<T>}, count);
  }
  auto* HWY_RESTRICT halves = static_cast<std::uint16_t*>(to.data);
  int64_t j = 0;
  if (to.dtype == Dtype::float32) {
    std::copy_n(from, count, static_cast<float*>(to.data));
  } else if (to.dtype == Dtype::bfloat16) {
    for (; j < count; ++j) halves[j] = float_to_bfloat16(from[j]);
  } else if (to.dtype == Dtype::float16) {
    if constexpr (kLoadsShortFloats && sizeof(T) == 4) {
      const hn::ScalableTag<T> wide;
      constexpr int64_t kCount = hn::MaxLanes(wide);
      for (; j + kCount <= count; j += kCount) {
        store_short(wide, hn::LoadU(wide, from + j), static_cast<Float16*>(to.data) + j);
      }
    }
    for (; j < count; ++j) halves[j] = float_to_float16(from[j]);
  } else {
    convert_run(to, {from, dtype_of<T>}, count);
  }
}
