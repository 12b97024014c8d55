"""Watches every PyTorch op that runs."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recorder(TorchDispatchMode):
    """Records the name of each op and the bytes of each tensor that it gives, views included.

    `peak_bytes` is the most that the storages made under it held at once.
    """

    def __init__(self):
        super().__init__()
        self.sizes = []
        self.peak_bytes = 0
        self._live = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        given = {id(value.untyped_storage()) for value in tensors_in((args, kwargs))}
        for tensor in tensors_in(result):
            if func is not torch.ops.aten.detach.default:
                self.sizes.append((func.name(), tensor.numel() * tensor.element_size()))
            storage = tensor.untyped_storage()
            if id(storage) not in given:
                self._live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, id(storage), None)
        self.peak_bytes = max(self.peak_bytes, sum(self._live.values()))
        return result

    @property
    def names(self):
        return {name for name, _ in self.sizes}

    def names_above(self, size):
        return [name for name, found in self.sizes if found > size]


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
