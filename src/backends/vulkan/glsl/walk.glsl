// Finds elements in a Walk. A macro, since a function would take a copy of the whole walk.

/// Adds to `addresses` the offsets of element `index`, counted in row-major order.
#define ADVANCE(addresses, walk, index)                                                          \
  {                                                                                              \
    uint rest_ = (index);                                                                        \
    [[dont_unroll]] for (int axis_ = walk.rank - 1; axis_ >= 0; --axis_) {                       \
      const uint outer_ = axis_ == 0 ? 0 : rest_ / walk.shape[axis_];                            \
      const int64_t along_ = int64_t(rest_ - outer_ * walk.shape[axis_]);                        \
      for (int j_ = 0; j_ < 3; ++j_) addresses[j_] += along_ * walk.operands[j_].strides[axis_]; \
      rest_ = outer_;                                                                            \
    }                                                                                            \
  }

/// The addresses of a walk's first elements.
#define ORIGINS(walk) \
  uint64_t[3](walk.operands[0].address, walk.operands[1].address, walk.operands[2].address)
