"""knn for devices where Gunwale has no kernels. No `base` means the queries' other rows.

Tiles of basic PyTorch ops rule out the rows that cannot be among the nearest, whatever their
rounding. Gunwale's kernel ranks the rest on the host, since the device may have no float64. So the
result is the kernel's, for any size of tile.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from gunwale._torch_arrays import BRIDGE
from gunwale.torch._distances import formulas, matrix_form, pairs
from gunwale.torch._settings import NO_LIMITS, Settings
from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.tiles import extents, spans

# A plain product passes a term through under 300 roundings of 2^-24. That is 1.8e-5 of |a| |b|, and
# eight times as much of a squared distance that the matrix form trusts.
_ERROR_OF_PRODUCTS = 3e-5
_ERROR_OF_DISTANCES = 2e-4
# The kernel measures each query against the candidates of all that are ranked with it.
_MOST_QUERIES_RANKED = 64


def knn(queries: Tensor, base: Tensor | None, k: int, settings: Settings) -> tuple[Tensor, Tensor]:
    budget = Budget("knn", queries, settings)
    count, _ = pairs.checked_shape("knn", (queries, base, k), settings)
    indices = budget.result((count, k), torch.int64, rows=count)
    distances = budget.result((count, k), queries.dtype.to_real(), rows=count)
    if k == 0:
        return distances, indices

    # A search among the queries finds one more, and drops each query's own row at the end.
    rows, wanted = (queries, k + 1) if base is None else (base, k)
    listed, cost = min(2 * wanted + 8, len(rows)), matrix_form.cost(queries, settings)
    features = max(queries.shape[1], 1)
    # What is kept and what is new lie side by side, so each gets half of the elements. Ranking
    # holds no tile but its rows, which may therefore be several times as large.
    half = budget.tile(2 * max(listed, cost.row, wanted * features * rows.itemsize // 32)) // 2
    height, width = extents(min(count, half // listed), len(rows), cost, half)
    step = max(wanted, half // features)
    for part in spans(0, count, height):
        numbers, is_candidate = _screen(queries[part], rows, wanted, listed, width, half, settings)
        # A list of nothing but candidates may have left some out.
        takes_all = is_candidate.all(1) & (listed < len(rows))
        for group in _groups(takes_all, min(_MOST_QUERIES_RANKED, step // wanted)):
            if takes_all[group[0]]:
                chunks = _all_numbers(len(rows), step)
            else:
                chunks = torch.split(torch.unique(numbers[group][is_candidate[group]]), step)
            own = group + part.start
            found = _rank(queries[own.to(rows.device)], rows, chunks, wanted, settings)
            if base is None:
                order = (found[1] == own.unsqueeze(1)).argsort(dim=1, stable=True)[:, :k]
                found = found[0].gather(1, order), found[1].gather(1, order)
            for whole, values in zip((distances, indices), found, strict=True):
                whole[own.to(rows.device)] = values.to(rows.device)
    return distances, indices


def in_batch(queries: Tensor, base: Tensor | None, k: int, *others: Any) -> Any:
    """A batch, or a search with lengths or a radius."""
    *padding, settings = others
    return on_host(BRIDGE.cloud_neighbors, queries, base, k, *(padding or [None] * 3), settings)


def on_host(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Clouds are small beside the work on them, so they travel to the CPU's kernel."""
    found = kernel(*(one.cpu() if isinstance(one, Tensor) else one for one in arguments))
    device = arguments[0].device
    return found.to(device) if isinstance(found, Tensor) else tuple(one.to(device) for one in found)


def _groups(flags: Tensor, size: int) -> list[Tensor]:
    """The positions of `flags`, in groups that agree."""
    alike = ((flags == value).nonzero().flatten() for value in (False, True))
    return [group for places in alike if len(places) for group in torch.split(places, size)]


def _all_numbers(count: int, step: int) -> Iterable[Tensor]:
    return (torch.arange(part.start, part.stop, device="cpu") for part in spans(0, count, step))


def _screen(
    queries: Tensor, rows: Tensor, k: int, listed: int, width: int, room: int, settings: Settings
) -> tuple[Tensor, Tensor]:
    """On the host: each query's `listed` best rows, and which may be among the first `k`."""
    a = queries.unsqueeze(-2)
    keys = a.new_empty((len(a), 0), dtype=working_dtype(a.dtype).to_real())
    numbers, longest = torch.empty_like(keys, dtype=torch.int64), keys.new_zeros(())
    for columns in spans(0, len(rows), width):
        b = rows[None, columns]
        values = matrix_form.distances(a, b, rows, settings, room, matrix_form.plain_product)
        if settings.metric == "inner_product":
            values, longest = -values, torch.maximum(longest, _lengths(rows[columns]).amax())
        # NaN ranks last, and ties with infinity here, which only makes more candidates.
        keys = torch.cat([keys, values.nan_to_num_(math.inf, math.inf, -math.inf)], 1)
        new = torch.arange(columns.start, columns.stop, device=rows.device)
        numbers = torch.cat([numbers, new.expand(len(a), -1)], 1)
        keys, chosen = keys.topk(min(listed, keys.shape[1]), dim=1, largest=False)
        numbers = numbers.gather(1, chosen)

    kth = keys[:, k - 1 : k]
    if settings.metric == "inner_product":
        error = (_lengths(queries).unsqueeze(1) * longest * 2) * (_ERROR_OF_PRODUCTS / 2)
    elif settings.metric == "cosine":
        error = torch.full_like(kth, _ERROR_OF_PRODUCTS)
    else:
        error = kth * (_ERROR_OF_DISTANCES / (settings.p if 0 < settings.p < 1 else 1))
    # Both a key and the k-th may be off. Written so, a limit of NaN rules nothing out.
    limit = kth + 3 * error + queries.shape[1] * torch.finfo(keys.dtype).tiny
    return numbers.cpu(), ~(keys > limit).cpu()


def _lengths(rows: Tensor) -> Tensor:
    """0 for a row with NaN, whose products are NaN without error."""
    parts = formulas.real_parts(formulas.features_first(rows.to(working_dtype(rows.dtype))))
    small, scale = formulas.scaled(parts)
    return (formulas.total(small * small).sqrt() * scale).nan_to_num(0, math.inf)


def _rank(
    queries: Tensor, rows: Tensor, chunks: Iterable[Tensor], k: int, settings: Settings
) -> tuple[Tensor, Tensor]:
    """The kernel's result among the rows that `chunks` list in rising order, for ties to hold."""
    # The kernel's scratch is the host's. It gets a quarter of `memory`, or enough for one tile.
    scratch = max(settings.limits[0] // 4, 4096 * (queries.shape[1] + 16) + 256 * k)
    settings = settings._replace(limits=(scratch, *NO_LIMITS[1:]))
    queries, indices = queries.cpu(), torch.empty(0, dtype=torch.int64, device="cpu")
    for chunk in chunks:
        numbers = torch.cat([torch.unique(indices), chunk])
        distances, places = BRIDGE.knn(queries, rows[numbers.to(rows.device)].cpu(), k, settings)
        indices = numbers[places]
    return distances, indices
