"""How well each row fits its cluster."""

from typing import Unpack

import numpy as np

from gunwale import _arrays, _core, _numpy_arrays
from gunwale._arrays import Array, Library
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._options import Options


def silhouette(
    x: Array, labels: Array, *, metric: str | None = None, **options: Unpack[Options]
) -> Array:
    """Each row's silhouette coefficient, as scikit-learn's `silhouette_samples` gives it.

    That is (b - a) / max(a, b), where a is the row's mean distance to the others of its cluster,
    and b the least mean distance to another cluster. A row that is alone in its cluster gets 0.

    Args:
        x: [n, d] rows.
        labels: [n] values that sort, of which 2 to n - 1 are distinct. A tensor holds integers.
        metric: As for `gunwale.cdist`, except "inner_product".
        **options: As for `gunwale.cdist`.

    >>> gunwale.silhouette([[0.0], [1.0], [5.0], [5.0]], ["a", "a", "b", "b"])
    array([0.8 , 0.75, 1.  , 1.  ])
    """
    call = Call("silhouette", metric, options)
    rows = call.rows("x", x)
    if _arrays.library_of(labels) is Library.NUMPY:
        labels = _numbered(labels)
    return call.export(call.run(_core.silhouette, rows, call.array("labels", labels)))


def _numbered(labels: Array) -> Array:
    given = _numpy_arrays.convert("silhouette", "labels", labels)
    try:
        if (given != given).any():
            raise InvalidArgument(
                "silhouette: a label is NaN; give those rows a label of their own"
            )
        return np.unique(given, return_inverse=True)[1].reshape(given.shape)
    except TypeError as error:
        raise InvalidArgument(f"silhouette: the labels cannot be sorted: {error}") from None
