// New tensors.
#pragma once

#include <optional>

#include "gunwale/ops/operands.hpp"

namespace gunwale::ops {

struct CreateOptions {
  /// float32 unless the op says otherwise.
  std::optional<Dtype> dtype{};
  Device device{};
  Context context{};
};

/// Element i of a random tensor depends on the seed and on i alone, whatever the device. Without a
/// seed, each call draws a fresh one.
using Seed = std::optional<std::uint64_t>;

Tensor empty(const Shape& size, const CreateOptions& options = {});
/// `physical_layout` lists the axes from the slowest in memory to the fastest.
Tensor empty_permuted(const Shape& size, const Shape& physical_layout,
                      const CreateOptions& options = {});
Tensor empty_strided(const Shape& size, const Shape& stride, const CreateOptions& options = {});
Tensor zeros(const Shape& size, const CreateOptions& options = {});
Tensor ones(const Shape& size, const CreateOptions& options = {});
/// By default bool, int64, float32 or complex64, after the kind of the value.
Tensor full(const Shape& size, const Scalar& fill_value, const CreateOptions& options = {});
Tensor scalar_tensor(const Scalar& s, const CreateOptions& options = {});
/// n x m, or square.
Tensor eye(std::int64_t n, std::optional<std::int64_t> m = {}, const CreateOptions& options = {});

/// Both ends are included. By default complex64 if an end is complex.
Tensor linspace(const Scalar& start, const Scalar& end, std::int64_t steps,
                const CreateOptions& options = {});
/// `base` to the powers of linspace.
Tensor logspace(const Scalar& start, const Scalar& end, std::int64_t steps, double base = 10,
                const CreateOptions& options = {});

/// Standard normal values. Each part of a complex value has variance 1/2.
Tensor randn(const Shape& size, Seed seed = {}, const CreateOptions& options = {});
/// Uniform values in [0, 1), in each part.
Tensor rand(const Shape& size, Seed seed = {}, const CreateOptions& options = {});
/// 1 with probability `p` and otherwise 0, in any dtype; bool by default.
Tensor bernoulli_mask(const Shape& size, double p, Seed seed = {},
                      const CreateOptions& options = {});

}  // namespace gunwale::ops
