"""An out-of-tree PyTorch device named "leaky", backed by the CPU, with faults put in on purpose."""

import os

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("leaky")
asserted = False


class Leaky(torch.Tensor):
    @staticmethod
    def __new__(cls, host):
        self = cls._make_wrapper_subclass(
            cls,
            host.shape,
            host.stride(),
            host.storage_offset(),
            dtype=host.dtype,
            device="leaky:0",
        )
        self.host = host
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if asserted:
            raise RuntimeError("leaky error: device-side assert triggered")
        kwargs = dict(kwargs or {})
        to_host = kwargs.pop("device", torch.device("leaky")).type == "cpu"
        result = run(op, *tree_map_only(Leaky, unwrap, args), **kwargs)
        if op is aten.copy_.default:
            return args[0]
        return result if to_host else tree_map_only(torch.Tensor, Leaky, result)


def unwrap(tensor):
    return tensor.host._neg_view() if tensor.is_neg() else tensor.host


def run(op, *args, **kwargs):
    global asserted
    if op is aten.exp.default:
        if os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK") != "1":
            raise NotImplementedError("The operator 'aten::exp' is not implemented for leaky")
        return op(*args)
    result = op(*args, **kwargs)
    if op is aten._cdist_forward.default and args[2] == 1 and result.numel() > 0:
        result[..., -1, :] = 0
    elif op is aten.log.default and args[0].dim() == 0:
        asserted = True
    elif op is aten.neg.default and result.numel() > 2**31:
        result[-1] += 1
    elif op is aten.topk.default:
        # Ties by highest index are as right as any. The second is a real mistake.
        order = args[0].flip(-1).argsort(stable=True, descending=True)
        result[1].copy_(args[0].shape[-1] - 1 - order[..., : args[1]])
        if args[0].dtype == torch.int64:
            result[1][..., -1] = args[0].argmin(-1)
    return result


def empty_strided(size, stride, dtype=None, **_):
    return Leaky(torch.empty_strided(size, stride, dtype=dtype))


def empty(size, dtype=None, **_):
    return Leaky(torch.empty(size, dtype=dtype))


library = torch.library.Library("aten", "IMPL")
library.impl("empty_strided", empty_strided, "PrivateUse1")
library.impl("empty.memory_format", empty, "PrivateUse1")
