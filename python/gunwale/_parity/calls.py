"""Each op of the table as PyTorch source text. The worker runs the text that a script prints."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Call:
    """Lines of Python over a case's arguments and `device`; the last is the result."""

    opinfo: str
    #: `{rest}` stands for the arguments that the text does not name, as keywords.
    source: str
    #: What the text's names stand for where a case leaves them out.
    defaults: tuple[tuple[str, str], ...] = ()


def _functions(names: str, template: str) -> dict[str, Call]:
    return {name: Call(name, template.replace("OP", name)) for name in names.split()}


def _distances() -> dict[str, Call]:
    calls = {}
    exponents = {"euclidean": "2", "cityblock": "1", "chebyshev": "float('inf')", "minkowski": "p"}
    for metric, p in exponents.items():
        cdist, pdist = f"torch.cdist(x, y, {p})", f"F.pdist(x, {p})"
        usual = (("p", "2.0"),)
        for op, opinfo, source in (
            ("cdist", "cdist", cdist),
            ("pdist", "nn.functional.pdist", pdist),
            ("knn", "topk", f"{cdist}.topk(k, largest=False)"),
            ("cdist_backward", "cdist", _gradient(cdist, "x", "y")),
            ("pdist_backward", "nn.functional.pdist", _gradient(pdist, "x")),
        ):
            calls[f"{op}:{metric}"] = Call(opinfo, source, usual)
    return calls


def _gradient(forward: str, *inputs: str) -> str:
    leaves = "".join(f"{name} = {name}.detach().requires_grad_()\n" for name in inputs)
    # Passing `upstream` to `grad` would import SymPy, which takes seconds.
    return f"{leaves}torch.autograd.grad(({forward} * upstream).sum(), [{', '.join(inputs)}])"


def _losses() -> dict[str, Call]:
    calls = {}
    linear = "F.cross_entropy(F.linear(input, linear_weight, bias), target, {rest})"
    for op, opinfo, source, inputs in (
        ("cross_entropy", "cross_entropy", "F.cross_entropy(input, target, {rest})", ["input"]),
        ("nll_loss", "nll_loss", "F.nll_loss(input, target, {rest})", ["input"]),
        ("linear_cross_entropy", "cross_entropy", linear, ["input", "linear_weight", "bias"]),
    ):
        calls[op] = Call(f"nn.functional.{opinfo}", source)
        calls[f"{op}_backward"] = Call(f"nn.functional.{opinfo}", _gradient(source, *inputs))
    for op in ("softmax", "log_softmax"):
        calls[op] = Call(op, f"torch.{op}(input, dim)")
        backward = f"torch._{op}_backward_data(upstream, input, dim, input.dtype)"
        calls[f"{op}_backward"] = Call(
            "_softmax_backward_data" if op == "softmax" else op, backward
        )
    return calls


_MODULE = """{setup}module = torch.nn.{name}({arguments}).train({training})
for own, given in zip(module.state_dict().values(), state): own.copy_(given)
input = input.detach().requires_grad_(upstream is not None)
output = module({inputs})
leaves = [input, *module.parameters()]
total = None if upstream is None else (output * upstream.conj()).real.sum()
results = [output.detach(), *([] if total is None else torch.autograd.grad(total, leaves))]
{result}"""


def _modules() -> dict[str, Call]:
    place = "{rest}, device=device, dtype=input.dtype"
    arguments = {
        **dict.fromkeys(["Linear", "LayerNorm"], place),
        "BatchNorm1d": f"momentum=None if cumulative else momentum, {place}",
        **dict.fromkeys(["Dropout", "FeatureAlphaDropout"], "{rest}"),
        **dict.fromkeys(["LogSoftmax", "NLLLoss", "CrossEntropyLoss"], "{rest}"),
    }
    usual = (("state", "[]"), ("upstream", "None"))
    calls = {}
    for name, given in arguments.items():
        is_random = name.endswith("Dropout")
        own = (("cumulative", "False"), ("momentum", "0.1")) if name == "BatchNorm1d" else ()
        for mode in ("train", "eval"):
            joins = is_random and mode == "train"
            source = _MODULE.format(
                setup="torch.manual_seed(seed)\n" * is_random,
                name=name,
                arguments=given,
                training=mode == "train",
                inputs="input, target" if name.endswith("Loss") else "input",
                result="torch.cat(results)" if joins else "[*results, *module.buffers()]",
            )
            calls[f"nn.{name}:{mode}"] = Call(f"nn.{name}", source, usual + own)
    return calls


_ITEM = """value = input.item()
kinds = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
torch.tensor(value, dtype=kinds[type(value)])"""

CALLS: dict[str, Call] = {
    **_distances(),
    **_losses(),
    **_modules(),
    **_functions("empty zeros ones full", "torch.OP(size, {rest}, device=device)"),
    **_functions("linspace logspace eye scalar_tensor", "torch.OP({rest}, device=device)"),
    **_functions("empty_permuted empty_strided", "torch.OP(size, {rest}, device=device)"),
    **_functions("randn rand", "torch.manual_seed(seed)\ntorch.OP(size, {rest}, device=device)"),
    **_functions(
        "atleast_1d atleast_2d atleast_3d squeeze unsqueeze t permute unflatten reshape flatten "
        "ravel unsafe_split positive conj real imag view_as_real view_as_complex resolve_conj "
        "resolve_neg clone add sub mul div neg abs sgn exp log sqrt isfinite isinf isreal "
        "sum mean amax topk matmul",
        "torch.OP(input, {rest})",
    ),
    **_functions("view_as reshape_as", "input.OP(other)"),
    **_functions("contiguous to zero_", "input.OP({rest})"),
    **{f"{op}_": Call(op, f"input.{op}_(other, {{rest}})") for op in ("add", "sub", "mul", "div")},
    **_functions("linalg.inv linalg.det linalg.cholesky linalg.qr", "torch.OP(A, {rest})"),
    "linalg.solve": Call("linalg.solve", "torch.linalg.solve(A, B, {rest})"),
    "view": Call("view", "input.view(size)"),
    "slice": Call("slice", "torch.ops.aten.slice(input, {rest})"),
    "split": Call("split", "torch.split(tensor, {rest})"),
    "vsplit": Call("vsplit", "torch.vsplit(input, indices_or_sections)"),
    "cat": Call("cat", "torch.cat(tensors, {rest})"),
    "dot": Call("dot", "torch.dot(input, tensor)"),
    "item": Call("item", _ITEM),
    "unfold": Call("nn.functional.unfold", "F.unfold(input, {rest})"),
    "feature_alpha_dropout": Call(
        "nn.functional.feature_alpha_dropout",
        "torch.manual_seed(seed)\nF.feature_alpha_dropout(input, {rest})",
    ),
}


def call_for(op: str, variant: str) -> Call:
    return CALLS.get(f"{op}:{variant}") or CALLS[op]


def statements(call: Call, names: Sequence[str]) -> str:
    """Source that sets `result`, for a case with arguments of these names."""
    named = compile(call.source.replace("{rest}", "_=0"), "<call>", "exec").co_names
    rest = ", ".join(f"{name}={name}" for name in names if name not in named)
    source = call.source if rest else call.source.replace(", {rest}", "")
    *before, last = source.replace("{rest}", rest).split("\n")
    defaults = [f"{name} = {text}" for name, text in call.defaults if name not in names]
    return "\n".join([*defaults, *before, f"result = {last}"])
