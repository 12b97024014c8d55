// The enumerators that the shaders have code for. supports.hpp takes these and no others, and a
// shader whose switch lacks one of them does not compile.

#define GUNWALE_VULKAN_FORMULAS(X)                                                          \
  X(squares) X(weighted_squares) X(products) X(absolute) X(largest) X(powers) X(mismatches) \
  X(jaccard) X(canberra) X(braycurtis) X(jensenshannon) X(bit_mismatches) X(bit_jaccard) \
  X(contingency)

#define GUNWALE_VULKAN_SLOPES(X) X(euclidean) X(squares) X(products) X(absolute) X(largest) X(powers)

#define GUNWALE_VULKAN_MAP_OPS(X)                                                           \
  X(add) X(mul) X(div) X(div_trunc) X(div_floor) X(neg) X(abs) X(sgn) X(exp) X(log) X(sqrt) \
  X(finite_or_zero) X(isfinite) X(isinf) X(isreal)
