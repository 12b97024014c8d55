"""Basic indexing, as a chain of views."""

from gunwale import _core, _scalars
from gunwale._errors import OutOfRange


def _apply(op: str, *arguments: object) -> _core.Array:
    array: _core.Array = _core.call_op(op, list(arguments), _core.Options("euclidean", 2.0))
    return array


def sliced(array: _core.Array, axis: int, part: slice) -> _core.Array:
    """`part` of one axis."""
    start, stop, step = (
        None if bound is None else _scalars.integer("slice", "a bound", bound)
        for bound in (part.start, part.stop, part.step)
    )
    return _apply("slice", array, axis, start, stop, 1 if step is None else step)


def view(array: _core.Array, key: object) -> _core.Array:
    """`array[key]`."""
    parts = key if isinstance(key, tuple) else (key,)
    rank = len(array.shape)
    named = sum(part is not None and part is not Ellipsis for part in parts)
    if named > rank:
        raise OutOfRange(f"slice: {named} indices were given for {rank} axes")
    if sum(part is Ellipsis for part in parts) > 1:
        raise OutOfRange("slice: an index can have only one ellipsis")
    axis = 0
    for part in parts:
        if part is Ellipsis:
            axis += rank - named
        elif part is None:
            array, axis = _apply("unsqueeze", array, axis), axis + 1
        elif isinstance(part, slice):
            array, axis = sliced(array, axis, part), axis + 1
        else:
            # To NumPy a bool is a mask, and not 0 or 1.
            value = str(part) if isinstance(part, bool) else part
            index, size = _scalars.integer("slice", "an index", value), array.shape[axis]
            if not -size <= index < size:
                raise OutOfRange(f"slice: index {index} is outside [{-size}, {size})")
            one = sliced(array, axis, slice(index, index % size + 1))
            array = _apply("squeeze", one, axis)
    return array
