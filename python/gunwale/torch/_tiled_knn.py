"""knn and its gradient, in tiles of basic PyTorch ops. No `base` means the queries' other rows."""

import math

import torch
from torch import Tensor

from gunwale.torch import _formulas, _matrix_form
from gunwale.torch._budget import Budget, working_dtype
from gunwale.torch._settings import Settings
from gunwale.torch._tiled_gradients import zeros_for
from gunwale.torch._tiles import Cost, extents, spans


def knn(queries: Tensor, base: Tensor | None, k: int, settings: Settings) -> tuple[Tensor, Tensor]:
    budget = Budget("knn", queries, settings)
    budget.check_arguments(queries, base, settings, k)
    count = queries.shape[0]
    indices = budget.result((count, k), torch.int64, rows=count)
    distances = budget.result((count, k), queries.dtype.to_real(), rows=count)
    if k == 0:
        return distances, indices

    # A search among the queries keeps one more, and drops each query's own row at the end. The
    # kept rows and a tile's rows lie side by side, so each gets half of the elements.
    rows, kept = (queries, k + 1) if base is None else (base, k)
    cost, half = _matrix_form.cost(queries, settings), budget.elements // 2
    budget.require(2 * max(kept, cost.row))
    height, width = extents(min(count, half // kept), len(rows), cost, half)
    dtype = working_dtype(queries.dtype)
    for part in spans(0, count, height):
        a = queries[part].unsqueeze(-2).to(dtype)
        best, best_indices = a.real.new_empty((len(a), 0)), indices.new_empty((len(a), 0))
        for columns in spans(0, len(rows), width):
            values = _matrix_form.distances(a, rows[None, columns].to(dtype), settings, half)
            numbers = torch.arange(columns.start, columns.stop, device=rows.device)
            best = torch.cat([best, values], 1)
            best_indices = torch.cat([best_indices, numbers.expand(len(a), -1)], 1)
            if best.shape[1] > kept:
                chosen = _closest(_sort_keys(best, settings), kept)
                best, best_indices = best.gather(1, chosen), best_indices.gather(1, chosen)
        order = _sort_keys(best, settings).argsort(dim=1, stable=True)
        if base is None:
            own = torch.arange(part.start, part.stop, device=rows.device).unsqueeze(1)
            is_own = (best_indices.gather(1, order) == own).to(torch.int32)
            order = order.gather(1, is_own.argsort(dim=1, stable=True)[:, :k])
        distances[part], indices[part] = best.gather(1, order), best_indices.gather(1, order)
    return distances, indices


def _sort_keys(values: Tensor, settings: Settings) -> Tensor:
    """Smaller is closer, and NaN comes after infinity."""
    keys = -values if settings.metric == "inner_product" else values
    return keys.nan_to_num(nan=math.inf, posinf=torch.finfo(keys.dtype).max, neginf=-math.inf)


def _closest(keys: Tensor, k: int) -> Tensor:
    """The columns of each row's `k` smallest keys, in rising order; ties go to the first."""
    smallest, columns = keys.topk(k + 1, dim=1, largest=False)
    cutoff = smallest[:, k - 1 : k]
    if not (smallest[:, k:] == cutoff).any():
        return columns[:, :k].sort(dim=1).values
    is_tie = keys == cutoff
    places_for_ties = (smallest[:, :k] == cutoff).sum(1, keepdim=True)
    is_chosen = (keys < cutoff) | (is_tie & (is_tie.cumsum(1) <= places_for_ties))
    return is_chosen.flatten().nonzero().view(-1, k) % keys.shape[1]


def knn_backward(
    upstream: Tensor,
    queries: Tensor,
    base: Tensor | None,
    indices: Tensor,
    needs_queries: bool,
    needs_base: bool,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    rows = queries if base is None else base
    query_sum, base_sum = zeros_for(queries, needs_queries), zeros_for(rows, needs_base)
    row_sum = query_sum if base is None else base_sum
    features, dtype = max(queries.shape[-1], 1), query_sum.dtype
    budget = Budget("knn_backward", queries, settings)
    budget.require(features)
    count, k = indices.shape if queries.numel() else (0, 0)
    height, width = extents(count, k, Cost(features, features), budget.elements)
    for part in spans(0, count, height):
        a = queries[part].unsqueeze(1).to(dtype)
        for places in spans(0, k, width):
            found = indices[part, places]
            b = rows[found].to(dtype)
            on_a, on_b = _formulas.gradients(upstream[part, places], a, b, settings)
            if needs_queries:
                query_sum[part] += on_a.squeeze(1)
            if row_sum.numel():
                _add_rows(row_sum, found.flatten(), on_b.flatten(0, 1))
    return query_sum.to(queries.dtype), base_sum.to(queries.dtype)


def _add_rows(total: Tensor, numbers: Tensor, rows: Tensor) -> None:
    """`total[numbers] += rows` with repeats, by the op that uses no atomics on this device."""
    if total.is_cuda:
        total.index_put_((numbers,), rows, accumulate=True)
    else:
        total.index_add_(0, numbers, rows)
