// A case is data: the named arguments of one call, and what must come of it.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "parity/array.hpp"

namespace gunwale::parity {

inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
inline constexpr Real kNotANumber = std::numeric_limits<Real>::quiet_NaN();

struct Argument {
  enum class Kind : std::uint8_t {
    flag,
    integer,
    real,
    complex,
    text,
    dtype,
    integers,
    array,
    arrays
  };

  Argument(const char* name, bool value);
  Argument(const char* name, int value);
  Argument(const char* name, int64_t value);
  Argument(const char* name, double value);
  Argument(const char* name, Number value);
  Argument(const char* name, const char* value);
  Argument(const char* name, Dtype value);
  Argument(const char* name, Shape value);
  Argument(const char* name, Array value);
  Argument(const char* name, std::vector<Array> value);
  Argument(const Argument&);
  Argument& operator=(const Argument&);
  ~Argument();

  std::string name;
  Kind kind;
  Number number;
  /// Also a dtype's name.
  std::string text;
  Shape integers;
  std::vector<Array> arrays;
};

using Arguments = std::vector<Argument>;

/// What one output must be.
struct Expected {
  /// Exactly these values, once they are rounded to their dtype.
  Expected(Array values);
  /// An element may be off by its `error` before it is rounded.
  Expected(Array values, std::vector<Real> error);
  Expected(const Expected&);
  Expected& operator=(const Expected&);
  ~Expected();

  /// Each element may be off by `share` of its own modulus.
  static Expected relative(const Array& values, Real share);
  /// For outputs with several right answers. `check` says what is wrong, or nothing.
  static Expected satisfying(Dtype dtype, Shape shape,
                             std::function<std::string(const Array&)> check);

  /// Whether the output must lie in the storage of the first array argument, or must not.
  [[nodiscard]] Expected sharing(bool shares) const;
  [[nodiscard]] Expected with_strides(Shape required) const;
  /// The output has `whole` shape, and repeats these values from its first element to its last.
  [[nodiscard]] Expected repeated(Shape whole) const;
  /// For `satisfying`: every device must also give the CPU's answer, to within `absolute`.
  [[nodiscard]] Expected same_everywhere(Real absolute) const;

  Array values;
  std::vector<Real> error;
  std::function<std::string(const Array&)> check;
  std::optional<bool> shares_storage;
  std::optional<Shape> strides;
  std::optional<Shape> whole_shape;
};

/// The label of every case that needs --large starts with this.
inline constexpr std::string_view kLargeLabel = "large";

struct Case {
  std::string label;
  Arguments arguments;
  std::vector<Expected> outputs{};
  /// For an error input: the exception's class, and words that its message must hold.
  std::string error_type{};
  std::string error_words{};
  /// It tests a promise that PyTorch does not make, so it is never run there.
  bool ours_alone = false;
  /// How often PyTorch rounds a term to the output's type where Gunwale rounds only the result.
  /// PyTorch's values alone are allowed that many roundings of the output's largest value.
  int torch_roundings = 0;
};

/// One op, variant and dtype, and the cases that a family writes for it. For an unsupported cell
/// only the first case is run, and must be refused, so make that one an ordinary call.
class Cell {
 public:
  Cell(std::string op, std::string variant, Dtype dtype, bool large);

  /// "cdist:cosine/float32". A case's name adds "/" and its label.
  [[nodiscard]] std::string name() const;

  // Random values are seeded by the cell's name.
  /// Uniform in [low, high).
  Real uniform(Real low, Real high);
  /// Floats, and each part of complex numbers, lie in [-2, 2) and integers in [-9, 9].
  Array random(const Shape& shape);
  Array random(const Shape& shape, Dtype type);
  /// Integers lie in [low, high].
  Array random(const Shape& shape, Dtype type, Real low, Real high);
  /// Zeros, ones, the ends of the type's range, subnormals, infinities and NaN, on one axis.
  [[nodiscard]] Array special_values() const;
  /// `values`, rounded to this cell's dtype.
  [[nodiscard]] Array array(Shape shape, std::vector<Number> values) const;

  /// The reference is valid until the next case is added.
  Case& add(std::string label, Arguments arguments, std::vector<Expected> outputs);
  /// Also adds the same case with its arrays in each Layout that applies to them.
  void add_in_every_layout(const std::string& label, const Arguments& arguments,
                           const std::vector<Expected>& outputs);
  Case& add_error(std::string label, Arguments arguments, std::string type, std::string words);

  const std::string op;
  const std::string variant;
  const Dtype dtype;
  /// --large was given.
  const bool large;
  std::vector<Case> cases;

 private:
  std::uint64_t state_ = 0;
};

/// Sizes on both sides of 2^15 and 2^16, and of 2^31 and 2^32.
inline constexpr int64_t kLongSizes[] = {32767, 32769, 65535, 65537};
inline constexpr int64_t kHugeSizes[] = {(int64_t{1} << 31) - 1, (int64_t{1} << 31) + 1,
                                         (int64_t{1} << 32) - 1, (int64_t{1} << 32) + 1};

/// The gradient of sum(upstream * function(x)) by x, from central differences of fourth order with
/// steps up to 2^-11. An element may be off by `share` of the terms' largest summed magnitudes.
Expected finite_differences(const Array& x, const std::function<Array(const Array&)>& function,
                            const Array& upstream, Real share);

/// The indices of the k best `keys` along the last axis, with `error` in each key. Candidates that
/// are within their errors of each other may come in any order, but none twice. NaN is largest.
Expected best_indices(const Array& keys, const std::vector<Real>& error, int64_t k, bool largest);
/// The values that go with them, in order.
Expected best_values(const Array& keys, const std::vector<Real>& error, int64_t k, bool largest);

/// A case's call as a worker makes it, with the arrays on the device.
struct Invocation {
  /// Null if it was not given.
  [[nodiscard]] const Argument* find(std::string_view name) const;
  /// Undefined if it was not given.
  [[nodiscard]] Tensor tensor(const std::string& name) const;
  [[nodiscard]] double real(std::string_view name, double otherwise = 0) const;
  [[nodiscard]] int64_t integer(std::string_view name, int64_t otherwise = 0) const;

  std::string op;
  std::string variant;
  Arguments arguments;
  std::map<std::string, std::vector<Tensor>> tensors{};
  Device device{};
  /// Pass it on: its allocator makes the NaN-filled, guarded outputs.
  Context context{};
};

struct Family {
  void (*write_cases)(Cell& cell);
  std::vector<Tensor> (*invoke)(const Invocation& call);
};

/// By the op's name in the op table.
using Catalog = std::map<std::string, Family>;
const Catalog& catalog();

// One for each file in cases/.
void declare_cloud_cases(Catalog& catalog);
void declare_cluster_cases(Catalog& catalog);
void declare_creation_cases(Catalog& catalog);
void declare_distance_cases(Catalog& catalog);
void declare_elementwise_cases(Catalog& catalog);
void declare_head_cases(Catalog& catalog);
void declare_layout_cases(Catalog& catalog);
void declare_linalg_cases(Catalog& catalog);
void declare_loss_cases(Catalog& catalog);
void declare_module_cases(Catalog& catalog);
void declare_reduction_cases(Catalog& catalog);

}  // namespace gunwale::parity
