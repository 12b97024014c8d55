// All of Gunwale's public interface.
#pragma once

#include "gunwale/context.hpp"
#include "gunwale/device.hpp"
#include "gunwale/distance.hpp"
#include "gunwale/dtype.hpp"
#include "gunwale/error.hpp"
#include "gunwale/limits.hpp"
#include "gunwale/memory.hpp"
#include "gunwale/metric.hpp"
#include "gunwale/neighbors.hpp"
#include "gunwale/op_table.hpp"
#include "gunwale/options.hpp"
#include "gunwale/plan.hpp"
#include "gunwale/stream.hpp"
#include "gunwale/tensor.hpp"
#include "gunwale/tiles.hpp"
#include "gunwale/version.hpp"
