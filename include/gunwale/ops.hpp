// Array ops with PyTorch's names and meanings. The op table says which dtypes each takes.
#pragma once

#include "gunwale/ops/call.hpp"
#include "gunwale/ops/create.hpp"
#include "gunwale/ops/elementwise.hpp"
#include "gunwale/ops/layout.hpp"
#include "gunwale/ops/linalg.hpp"
#include "gunwale/ops/operands.hpp"
#include "gunwale/ops/reduce.hpp"
