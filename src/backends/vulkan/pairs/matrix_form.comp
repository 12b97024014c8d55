// The steps around a product of centred and scaled rows. docs/internals/vulkan.md has the margins.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/fours.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kStep = 0;
layout(constant_id = 1) const int kPacking = 0;
ARGUMENTS(FormArguments);
POINTER(QueryAt, Query, 8);

/// Terms that pass every pair, or none. A query with no limit passes even the rows with a NaN.
const float kAlways = 1e30;
const float kNoLimit = -1e32;
const int kTeam = 8;

shared uint largest_size;
shared vec2 of_lanes[kGroupSize];

vec4 quad_of(int64_t row, int quad) { return FourAt(args.rows.working + 4 * (row * args.pitch + 4 * quad)).value; }
float floor_of(int64_t row) { return FloatAt(args.rows.marks + 8 * row).value; }
FourAt centre_at(int quad) { return FourAt(args.fit + 16 + 16 * quad); }
float largest_of(vec4 sizes) { return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)); }

/// One group. The centre is the mean of the sample's ordinary rows, and the scale a power of two.
void fit_sample() {
  if (gl_LocalInvocationIndex == 0) largest_size = 0;
  barrier();
  for (int quad = int(gl_LocalInvocationIndex); quad < args.pitch / 4; quad += kGroupSize) {
    vec4 sum = vec4(0);
    vec4 low = vec4(INFINITY);
    vec4 high = -low;
    float count = 0;
    for (int64_t row = 0; row < args.rows.count; ++row) {
      if (!is_finite(floor_of(row))) continue;
      const vec4 values = quad_of(row, quad);
      sum += values;
      low = min(low, values);
      high = max(high, values);
      ++count;
    }
    const vec4 centre = args.by_products != 0 || count == 0 ? vec4(0) : sum / count;
    centre_at(quad).value = centre;
    if (count > 0) atomicMax(largest_size, floatBitsToUint(largest_of(abs(max(high - centre, centre - low)))));
  }
  barrier();
  if (gl_LocalInvocationIndex > 0) return;
  const int exponent = (floatBitsToInt(args.largest) >> 23) - int(largest_size >> 23) - 1;
  WordAt(args.fit).value = 127 + (largest_size == 0 ? 0 : clamp(exponent, -60, 60)) << 23;
}

int64_t source_of(int64_t place) {
  const int64_t block = place / kBlockRows;
  return block < args.blocks ? block * args.block_step % args.blocks * kBlockRows + place % kBlockRows : place;
}

vec4 centred(int64_t row, int quad) {
  if (4 * quad >= args.pitch) return vec4(0);
  precise vec4 values = (quad_of(row, quad) - centre_at(quad).value) * FloatAt(args.fit).value;
  return values;
}

void pack_rows() {
  const int lane = int(gl_LocalInvocationIndex) % kTeam;
  const int64_t place = item_index() / kTeam;
  const int64_t row = source_of(min(place, args.rows.count - 1));
  vec2 sum = vec2(0);
  float size = 0;
  for (int quad = lane; quad < args.pitch / 4; quad += kTeam) {
    const vec4 values = centred(row, quad);
    sum = two_sum(sum.x, dot(values, values)) + vec2(0, sum.y);
    size = max(size, largest_of(abs(values)));
  }
  of_lanes[gl_LocalInvocationIndex] = vec2(sum.x + sum.y, size);
  barrier();
  if (place >= args.rows.count) return;
  sum = vec2(0);
  [[unroll]] for (int other = 0; other < kTeam; ++other) {
    const vec2 part = of_lanes[gl_LocalInvocationIndex - lane + other];
    sum = two_sum(sum.x, part.x) + vec2(0, sum.y);
    size = max(size, part.y);
  }
  const float length = sum.x + sum.y;
  // The same rows are left out under every packing, so that all have one margin for small values.
  const bool fits = is_finite(length) && size < 65000;

  const int quads = kPacking == kInFloat32 ? args.pitch / 4 : kPacking == kInFloat16 ? (args.pitch + 7) / 8 * 2 : (args.pitch + 15) / 16 * 4;
  for (int quad = lane; quad < quads; quad += kTeam) {
    const vec4 values = fits ? centred(row, quad) : vec4(0);
    const uvec4 bits = floatBitsToUint(values);
    if (kPacking <= kInFloat16) {
      const int dtype = kPacking == kInFloat32 ? Dtype_float32 : Dtype_float16;
      store_four(args.packed + (kPacking == kInFloat32 ? 16 : 8) * (place * quads + quad), dtype, bits);
      continue;
    }
    const uvec2 high = uvec2(narrowed_pair(bits.xy, Dtype_float16), narrowed_pair(bits.zw, Dtype_float16));
    const uvec4 low = floatBitsToUint(values - decode_four(high.xyxy, Dtype_float16));
    const uint64_t start = args.packed + 8 * (2 * place * quads + quad + quad / 4 * 4);
    TwoWordsAt(start).value = high;
    store_four(start + 32, Dtype_float16, low);
  }
  if (lane > 0) return;
  if (args.lengths != 0) FloatAt(args.lengths + 4 * place).value = fits ? length : NAN;
  if (args.terms == 0) return;
  const float term = (args.margin - (args.by_products != 0 ? 0 : 1)) * length / 2;
  FloatAt(args.terms + 4 * place).value = fits ? term : isnan(floor_of(row)) ? -kAlways : kAlways;
}

void bound_query(int64_t row) {
  float limit = args.limit;
  if (args.k > 0) {
    const Query query = QueryAt(args.queries + 16 * row).value;
    limit = query.size < args.k ? NAN : query.limit;
  }
  // The limit has been rounded, and flushed if it was subnormal. So have unit rows.
  limit += abs(limit) * args.margin + 2e-38;
  if (args.has_unit_rows != 0 && limit > 0) limit = 2 * (sqrt(limit) + 2e-7) * (sqrt(limit) + 2e-7);
  const float scale = FloatAt(args.fit).value;
  precise float reach = limit * scale * (args.root != 0 ? abs(limit) * scale : scale);
  const float length = FloatAt(args.lengths + 4 * row).value;
  const float term = args.by_products != 0 ? -reach - (args.margin * length + args.least) / 2
                                           : ((1 - args.margin) * length - reach - args.least) / 2;
  FloatAt(args.terms + 4 * row).value = isnan(term) ? kNoLimit : clamp(term, kNoLimit, kAlways / 2);
  WordAt(args.slot_counts + 4 * row).value = 0;
}

/// The first dispatch finds the bands in which a query has run out of slots. The second lists the
/// slots of the others for the exact shader.
void list_slots(int64_t row, bool lists) {
  WordAt count = WordAt(args.slot_counts + 4 * row);
  WordAt unsettled = WordAt(args.unsettled + 4 * (uint(row) / args.band_rows));
  if (!lists && count.value > args.slots) unsettled.value = 1;
  if (!lists) return;
  if (unsettled.value != 0) count.value = 0;
  const uint taken = count.value;
  if (taken == 0) return;
  const uint first = atomic_add(WordAt(args.list + 12), taken);
  atomic_add(WordAt(args.list), (first + taken + kGroupSize - 1) / kGroupSize - (first + kGroupSize - 1) / kGroupSize);
  for (uint i = 0; i < taken; ++i) {
    const uint slot = uint(row) * args.slots + i;
    WordAt column = WordAt(args.slot_columns + 4 * slot);
    column.value = uint(source_of(args.first_column + column.value));
    WordAt(args.list + 4 * (kListHeader + first + i)).value = slot;
  }
}

void main() {
  if (kStep == kFitSample) fit_sample();
  if (kStep == kPackRows) pack_rows();
  if (item_index() >= args.rows.count) return;
  if (kStep == kBoundQueries) bound_query(item_index());
  if (kStep == kListSlots) list_slots(item_index(), args.list != 0);
}
