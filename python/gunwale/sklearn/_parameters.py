"""scikit-learn's parameters as Gunwale's keywords."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gunwale import _options
from gunwale._errors import Unsupported

DTYPES = [np.float64, np.float32]


def metric_options(
    metric: object, p: float | None, given: Mapping[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """The metric's name and its parameters."""
    name = _options.metric_name("fit", metric)
    if name in ("inner_product", "precomputed"):
        raise Unsupported(f"fit: needs a distance between rows, got metric={metric!r}")
    # In scikit-learn `p` has a value whatever the metric, and only "minkowski" reads it.
    return name, {**({"p": p} if name == "minkowski" else {}), **(given or {})}


def limits_of(estimator: Any) -> dict[str, Any]:
    jobs = getattr(estimator, "n_jobs", None)
    return {"memory": estimator.memory, "threads": jobs if jobs is not None and jobs > 0 else None}


def resources_of(estimator: Any) -> dict[str, Any]:
    return {"device": estimator.device, **limits_of(estimator)}
