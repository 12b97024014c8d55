// Reductions, selection and products. On one device a result has the same bits for any number of
// threads.
#pragma once

#include <optional>

#include "gunwale/tensor.hpp"

namespace gunwale::ops {

/// Over the axes in `dim`, or all if it is empty. Integers and bool give int64. With `dtype`, the
/// input is converted first.
Tensor sum(const Tensor& input, const Shape& dim = {}, bool keepdim = false,
           std::optional<Dtype> dtype = {}, const Context& context = {});
Tensor mean(const Tensor& input, const Shape& dim = {}, bool keepdim = false,
            std::optional<Dtype> dtype = {}, const Context& context = {});
/// NaN if any value is.
Tensor amax(const Tensor& input, const Shape& dim = {}, bool keepdim = false,
            const Context& context = {});

struct TopK {
  Tensor values;
  Tensor indices;
};

/// Always sorted, with ties by lowest index. NaN is the largest value.
TopK topk(const Tensor& input, std::int64_t k, std::int64_t dim = -1, bool largest = true,
          const Context& context = {});

/// Of two vectors of one length and dtype. Neither is conjugated.
Tensor dot(const Tensor& input, const Tensor& other, const Context& context = {});
/// Of vectors, matrices or batches of matrices of one dtype. Batch axes broadcast.
Tensor matmul(const Tensor& input, const Tensor& other, const Context& context = {});

}  // namespace gunwale::ops
