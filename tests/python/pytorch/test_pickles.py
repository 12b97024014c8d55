"""Decorated functions, modules and patched models run in another process."""

import subprocess
import sys

import cloudpickle
import pytest
import torch
from language_models import batch, make

import gunwale
import gunwale.torch as gt
from gunwale.max_mem import api

# The other process has only what the pickle holds, and gives back the results in the same way.
WORKER = """
import pickle, sys
jobs = pickle.load(sys.stdin.buffer)
pickle.dump({name: job() for name, job in jobs.items()}, sys.stdout.buffer)
"""


def results_elsewhere(**jobs):
    run = subprocess.run(
        [sys.executable, "-c", WORKER], input=cloudpickle.dumps(jobs), capture_output=True
    )
    assert run.returncode == 0, run.stderr.decode()
    return cloudpickle.loads(run.stdout)


def test_decorated_functions_and_a_module():
    @api.infer_maximum_batch_size()
    @api.maximize_memory_utilization(keys="x", safe_devices=["cpu"])
    @gt.guard(limits={"max_elements": 70_000})
    def size_that_fits(x, batch_size=None):
        return len(torch.cdist(x[:batch_size], x))

    @api.maximize_memory_utilization_decorator()
    def size(batch_size=3):
        return batch_size

    criterion = gt.CrossEntropyLoss(logit_scale=torch.nn.Parameter(torch.tensor(2.0)))

    def loss():
        return criterion(torch.eye(3), torch.arange(3)).item()

    found = results_elsewhere(
        guarded=lambda: size_that_fits(torch.ones(10_000, 1)), size=size, loss=loss
    )
    assert found == {"guarded": 7, "size": (3, (3,)), "loss": loss()}


@pytest.mark.large
def test_a_patched_model():
    model, inputs = gt.patch_causal_lm(make(), z_loss=1), batch()

    def loss():
        return model(**inputs).loss.item()

    def refuses_another_loss():
        with pytest.raises(gunwale.Unsupported):
            model(inputs["input_ids"]).logits.sum().backward()

    assert results_elsewhere(loss=loss, other=refuses_another_loss)["loss"] == pytest.approx(loss())


# The names that pickles of version 0.1.0 hold, by module.
SAVED_NAMES = {
    "torch._causal_lm": "_Head _Options _new_patched patch_causal_lm unpatch_causal_lm",
    "torch._functional": "cdist knn pdist",
    "torch._guard": "guard",
    "torch._linear_loss": "linear_cross_entropy",
    "torch._losses": "CrossEntropyLoss cross_entropy log_softmax nll_loss softmax",
    "torch._targets": "synchronize",
    "ops._create": "zeros",
    "ops._elementwise": "add",
    "ops._layout": "flatten to",
    "ops._reduce": "TopK sum",
    "ops.linalg": "QR solve",
}


def test_what_the_release_pickled_loads_in_a_process_that_has_imported_nothing():
    saved = [(module, name) for module, names in SAVED_NAMES.items() for name in names.split()]
    pickled_list = "(" + "".join(f"cgunwale.{module}\n{name}\n" for module, name in saved) + "l."
    script = "import pickle, sys; print(*(one.__name__ for one in pickle.load(sys.stdin.buffer)))"
    run = subprocess.run(
        [sys.executable, "-c", script], input=pickled_list, capture_output=True, text=True
    )
    assert run.stdout.split() == [name for _, name in saved], run.stderr
