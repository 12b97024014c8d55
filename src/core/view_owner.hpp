// How a view with new strides keeps its base alive.
#pragma once

#include "gunwale/tensor.hpp"

namespace gunwale::detail {

/// The deleter of an owner that stands for another tensor. Tensor::wrap shares that tensor's
/// storage, so views of views form no chain of owners.
struct ViewOwner {
  Tensor base;
  void operator()(void* /*nothing*/) const {}
};

}  // namespace gunwale::detail
