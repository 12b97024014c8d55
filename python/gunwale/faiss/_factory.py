"""Indexes from FAISS's descriptions."""

from typing import NoReturn

from gunwale._errors import Unsupported
from gunwale.faiss._flat import Index, IndexBinary, IndexBinaryFlat, IndexFlat
from gunwale.faiss._id_maps import IndexBinaryIDMap, IndexBinaryIDMap2, IndexIDMap, IndexIDMap2
from gunwale.faiss._metrics import METRIC_L2


def refuse_approximate(name: str) -> NoReturn:
    raise Unsupported(
        f"faiss: {name} is not a flat index. Gunwale searches exactly, and has no approximate "
        "ones; use IndexFlatL2, IndexFlatIP or IndexBinaryFlat, with or without an IndexIDMap"
    )


def _id_map_of(description: str, flat: str) -> str:
    """The word for an ID map that stands beside `flat`, if there is one."""
    others = [word for word in description.replace(" ", "").split(",") if word != flat]
    if flat not in description or others not in ([], ["IDMap"], ["IDMap2"]):
        refuse_approximate(repr(description))
    return "".join(others)


def index_factory(d: int, description: str, metric: int = METRIC_L2) -> Index:
    """Takes "Flat", "IDMap,Flat" and "IDMap2,Flat"."""
    wrapper = {"IDMap": IndexIDMap, "IDMap2": IndexIDMap2}.get(_id_map_of(description, "Flat"))
    return wrapper(IndexFlat(d, metric)) if wrapper else IndexFlat(d, metric)


def index_binary_factory(d: int, description: str) -> IndexBinary:
    """Takes "BFlat", "IDMap,BFlat" and "IDMap2,BFlat"."""
    wrappers = {"IDMap": IndexBinaryIDMap, "IDMap2": IndexBinaryIDMap2}
    wrapper = wrappers.get(_id_map_of(description, "BFlat"))
    return wrapper(IndexBinaryFlat(d)) if wrapper else IndexBinaryFlat(d)
