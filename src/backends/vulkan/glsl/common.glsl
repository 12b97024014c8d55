// What every shader starts with: its dialect, its place in the grid, and access to memory.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require

// SignedZeroInfNanPreserve for float32. Subnormal numbers may still be flushed.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#include "backends/vulkan/runtime/arguments.inc"
#include "backends/vulkan/runtime/implemented.inc"
#include "shaders/enums.glsl"

// A switch over a C++ enum starts each case with CASE and ends with COVERS, which does not compile
// unless every enumerator in the list has its case.
#define CASE(Enum, name) case Enum##_##name: const bool has_case_for_##name = true;
#define REQUIRE_CASE(name) has_case_for_##name;
#define COVERS(list) default: list(REQUIRE_CASE)

#define ARGUMENTS(Type) \
  layout(binding = 0, std430) uniform Arguments { Type args; }
#define POINTER(Name, Type, alignment) \
  layout(buffer_reference, std430, buffer_reference_align = alignment) buffer Name { Type value; }

POINTER(ByteAt, uint8_t, 1);
POINTER(HalfAt, uint16_t, 2);
POINTER(WordAt, uint, 4);
POINTER(FloatAt, float, 4);
POINTER(LongAt, int64_t, 8);
POINTER(BitsAt, uint64_t, 8);
POINTER(FourAt, vec4, 16);

layout(push_constant) uniform Grid { int64_t first_group; };

int64_t group_index() { return first_group + int64_t(gl_WorkGroupID.x); }
int64_t item_index() { return group_index() * kGroupSize + int64_t(gl_LocalInvocationIndex); }

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

bool is_finite(float value) { return (floatBitsToUint(value) & 0x7f800000u) != 0x7f800000u; }

uint64_t address_in(View view, int64_t i, int64_t j, int64_t k) {
  return view.address + (i * view.strides[0] + j * view.strides[1] + k * view.strides[2]);
}

/// Pair (i, j) of n rows, with i < j, in a condensed triangle.
int64_t condensed_index(int64_t n, int64_t i, int64_t j) {
  return (i * (2 * n - i - 3) >> 1) - 1 + j;
}

/// Up to 4 bytes, from the word that holds them. Every block is a whole number of words.
uint load_narrow(uint64_t address, int bytes) {
  const uint word = WordAt(address & ~3ul).value >> 8 * (uint(address) & 3);
  return word & (~0u >> (32 - 8 * bytes));
}

uint64_t load_bits(uint64_t address, int bytes) {
  if (bytes == 8) return BitsAt(address).value;
  return load_narrow(address, bytes);
}

void store_bits(uint64_t address, int bytes, uint64_t bits) {
  if (bytes == 8) {
    BitsAt(address).value = bits;
  } else if (bytes == 4) {
    WordAt(address).value = uint(bits);
  } else if (bytes == 2) {
    HalfAt(address).value = uint16_t(uint(bits));
  } else {
    ByteAt(address).value = uint8_t(uint(bits));
  }
}

// spirv-cross translates an atomic operation only if its pointer is a variable.
uint atomic_add(WordAt word, uint amount) {
  WordAt own = word;
  return atomicAdd(own.value, amount);
}
void atomic_or(WordAt word, uint bits) {
  WordAt own = word;
  atomicOr(own.value, bits);
}
void atomic_min(WordAt word, uint value) {
  WordAt own = word;
  atomicMin(own.value, value);
}

// Vulkan leaves the rounding of its own conversions to the driver, so these work on the bits.

float from_float16(uint bits) {
  const uint size = bits & 0x7fff;
  const uint normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
  // Beside 0.5, a float32's last place is that of a subnormal float16.
  precise float subnormal = uintBitsToFloat(0x3f000000 | size) - 0.5;
  return uintBitsToFloat((size < 0x400 ? floatBitsToUint(subnormal) : normal) |
                         (bits & 0x8000) << 16);
}

uint shift_to_even(uint value, uint shift) {
  return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

uint to_float16(uint single) {
  const uint size = single & 0x7fffffff;
  const uint normal = min(shift_to_even(size - 0x38000000, 13), 0x7c00);
  precise float beside_half = uintBitsToFloat(size) + 0.5;
  const uint subnormal = floatBitsToUint(beside_half) - 0x3f000000;
  return (size > 0x7f800000   ? 0x7e00
          : size < 0x38800000 ? subnormal
                              : normal) |
         (single >> 16 & 0x8000);
}

uint to_bfloat16(uint single) {
  return (single & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : shift_to_even(single, 16);
}

/// A float64, rounded. What float32 would hold as a subnormal number becomes 0.
float from_float64(uint64_t bits) {
  const uint64_t size = bits & (~0ul >> 1);
  const int64_t rounded = int64_t(size + (1ul << 28) >> 29) - (896l << 23);
  const uint single = rounded < 0x800000l ? 0u : uint(min(rounded, 0x7f800000l));
  return size > 0x7ff0000000000000ul ? NAN : uintBitsToFloat(single | uint(bits >> 63) << 31);
}

/// A float16, bfloat16 or float32.
float load_float(uint64_t address, Element element) {
  const uint bits = load_narrow(address, element.bytes);
  const float value = element.dtype == Dtype_float16
                          ? from_float16(bits)
                          : uintBitsToFloat(element.dtype == Dtype_bfloat16 ? bits << 16 : bits);
  return uintBitsToFloat(floatBitsToUint(value) ^ uint(element.negated) << 31);
}

/// The same, or a float64.
float load_any_float(uint64_t address, Element element) {
  if (element.bytes < 8) return load_float(address, element);
  return from_float64(BitsAt(address).value ^ uint64_t(element.negated & 1) << 63);
}

/// Stores the float32 with these bits as a float16, bfloat16 or float32.
void store_single(uint64_t address, Element element, uint single) {
  single ^= uint(element.negated) << 31;
  if (element.bytes == 4) {
    WordAt(address).value = single;
  } else {
    const uint bits = element.dtype == Dtype_float16 ? to_float16(single) : to_bfloat16(single);
    HalfAt(address).value = uint16_t(bits);
  }
}

void store_float(uint64_t address, Element element, float value) {
  store_single(address, element, floatBitsToUint(value));
}

/// a + b, and what rounding took from it.
vec2 two_sum(float a, float b) {
  precise float sum = a + b;
  precise float taken = sum - a;
  precise float error = (a - (sum - taken)) + (b - taken);
  return vec2(sum, error);
}
