"""Fine-tunes distilgpt2 on Python's reference manual, with and without the fused loss.

    pip install '.[torch]' transformers accelerate matplotlib
    python examples/finetune_gpt2.py [finetune-gpt2.png]

The first run downloads the model (353 MB) to Hugging Face's cache. It takes a few minutes on a CPU.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
import transformers
from matplotlib.figure import Figure

import gunwale.torch

MODEL = "distilbert/distilgpt2"
TOKENS = 256
# Training amplifies rounding, so only the first steps are held to this.
AGREEMENT, CHECKED_STEPS = 1e-4, 5


class Run(NamedTuple):
    losses: list[float]
    peak_bytes: int
    device: str


def passages(tokenizer: Any) -> list[dict[str, list[int]]]:
    """The last passage of each topic is padded, so batches differ in their number of labels."""
    found = []
    for text in topics.values():
        tokens = tokenizer(" ".join(text.split()), verbose=False).input_ids
        for first in range(0, len(tokens), TOKENS):
            part = tokens[first : first + TOKENS]
            spare = TOKENS - len(part)
            padded = part + [tokenizer.eos_token_id] * spare
            found.append({"input_ids": padded, "labels": part + [-100] * spare})
    return found


def train(patched: bool, steps: int, batch: int) -> Run:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    if patched:
        gunwale.torch.patch_causal_lm(model)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=2,
            learning_rate=2e-4,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        dataset = passages(transformers.AutoTokenizer.from_pretrained(MODEL))
        trainer = transformers.Trainer(model, arguments, train_dataset=dataset)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    if arguments.device.type == "cuda":
        return Run(losses, torch.cuda.max_memory_allocated(), "the GPU")
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(losses, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, "the process")


def draw(plain: Run, fused: Run, path: str) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    curves, bars = figure.subplots(1, 2, width_ratios=(2, 1))
    steps = range(1, len(plain.losses) + 1)
    curves.plot(steps, plain.losses, color="C0", linewidth=4, alpha=0.6, label="unpatched")
    curves.plot(steps, fused.losses, "o--", color="C1", label="patched")
    curves.set(title="distilgpt2 on Python's reference manual", xlabel="step", ylabel="loss")
    curves.locator_params("x", integer=True)
    curves.legend(frameon=False)
    peaks = [run.peak_bytes / 2**30 for run in (plain, fused)]
    bars.bar_label(bars.bar(["unpatched", "patched"], peaks, color=["C0", "C1"]), fmt="%.2f")
    bars.set(title="Peak memory", ylabel=f"GiB held by {plain.device}")
    bars.margins(y=0.1)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description="distilgpt2 with and without the fused loss.")
    parser.add_argument("picture", nargs="?", default="finetune-gpt2.png")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch", type=int, default=4, help=f"passages of {TOKENS} tokens at once")
    arguments = parser.parse_args()

    # A new process for each run, so that each has a peak of its own.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        fused, plain = (
            pool.submit(train, patched, arguments.steps, arguments.batch).result()
            for patched in (True, False)
        )
    draw(plain, fused, arguments.picture)
    gaps = torch.tensor(fused.losses, dtype=torch.float64) / torch.tensor(plain.losses) - 1
    gap = float(gaps.abs().max())
    print(
        f"Wrote {arguments.picture}. The losses differ by at most {gap:.1e} of their value. "
        f"The peak is {plain.peak_bytes / 2**20:,.0f} MiB unpatched "
        f"and {fused.peak_bytes / 2**20:,.0f} MiB patched."
    )
    if not gaps[:CHECKED_STEPS].abs().max() <= AGREEMENT:
        sys.exit("The curves do not agree.")


if __name__ == "__main__":
    main()
