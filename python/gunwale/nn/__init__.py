"""Modules with the arguments and meanings of `torch.nn`, on any array and with no autograd.

Call a module for its output, then `backward` with the gradient by that output. It returns the
gradient by the input, and adds to the `grad` of each parameter.

>>> layer = gunwale.nn.Linear(2, 1, dtype="float64")
>>> layer.load_state_dict({"weight": [[1.0, 2.0]], "bias": [0.5]})
>>> layer([[3.0, 4.0]])
array([[11.5]])
>>> layer.backward([[1.0]])
array([[1., 2.]])
>>> layer.weight.grad.numpy()
array([[3., 4.]])
"""

from gunwale.nn._layers import (
    BatchNorm1d,
    CrossEntropyLoss,
    Dropout,
    FeatureAlphaDropout,
    LayerNorm,
    Linear,
    LogSoftmax,
    NLLLoss,
)
from gunwale.nn._module import Criterion, Layer, Module, Parameter

__all__ = [
    "BatchNorm1d",
    "Criterion",
    "CrossEntropyLoss",
    "Dropout",
    "FeatureAlphaDropout",
    "Layer",
    "LayerNorm",
    "Linear",
    "LogSoftmax",
    "Module",
    "NLLLoss",
    "Parameter",
]
