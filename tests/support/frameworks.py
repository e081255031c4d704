"""The jobs of the scoreboard: each framework's example, as `unscathed check` is given it."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Example(NamedTuple):
    title: str
    folder: Path
    # What follows `unscathed check`.
    arguments: list[str]

    @property
    def env(self):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PATH": path}


def _launch(python, ranks):
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-port={port}"]
    return ["--", str(python), *(torchrun if ranks else [])]


def _on_the_cpu(title, command, ranks=0):
    arguments = [*_launch(sys.executable, ranks), *command.split(), "--out={out}"]
    return Example(title, ROOT / "examples/check", arguments)


def _emulated(title, trainer, command, ranks=2):
    launch = _launch(ROOT / f".nox/env-{trainer}/bin/python", ranks)
    arguments = ["--emulate-cuda", *launch, *command.split()]
    return Example(title, ROOT / "examples/trainers" / trainer, arguments)


def _megatron(title, flags, ranks=2):
    command = f"pretrain_gpt.py --save {{out}} --load {{out}} {flags}"
    return _emulated(f"Megatron 0.19.2, {title}", "megatron", command, ranks)


def _torchtitan(title, flags=""):
    command = (
        f"-m torchtitan.train --module tiny --config llama --checkpoint.folder {{out}} {flags}"
    )
    return _emulated(f"torchtitan 0.3.0, {title}", "torchtitan", command)


def _deepspeed(stage):
    command = f"zero.py --stage {stage} --out {{out}}"
    return _emulated(f"DeepSpeed 0.20.4, ZeRO {stage}", "deepspeed", command)


_SHARDED = "--bf16 --use-distributed-optimizer"
_EXPERTS = "--num-experts 2 --expert-model-parallel-size 2 --disable-bias-linear"
EXAMPLES = {
    "plain": _on_the_cpu("A plain loop", "plain_loop.py"),
    "ddp": _on_the_cpu("DDP", "--max-restarts=2 ddp.py", ranks=2),
    "fsdp": _on_the_cpu("FSDP2", "fsdp.py", ranks=2),
    "transformers": _on_the_cpu("Transformers 5.27", "transformers_trainer.py"),
    "trust-newest": _on_the_cpu(
        "Transformers 5.27, `get_last_checkpoint`", "transformers_trainer.py --trust-newest"
    ),
    "lightning": _on_the_cpu("Lightning 2.6", "lightning_fit.py"),
    "mid-epoch": _on_the_cpu("Lightning 2.6, saving in mid-epoch", "lightning_fit.py --mid-epoch"),
    "torchft": Example("torchft 0.2", ROOT / "examples/check", ["--job=torchft.yaml"]),
    "megatron": _megatron("one rank", "--bf16", ranks=1),
    "megatron-sharded": _megatron("distributed optimizer", _SHARDED),
    "mended-sharded": _megatron("mended, distributed optimizer", f"--mended {_SHARDED}"),
    "mended-tp": _megatron("mended, TP2", "--mended --tensor-model-parallel-size 2"),
    "mended-pp": _megatron("mended, PP2", "--mended --pipeline-model-parallel-size 2"),
    "mended-moe": _megatron("mended, MoE", f"--mended {_EXPERTS}"),
    "mended-async": _megatron("mended, asynchronous saves", "--mended --async-save", ranks=1),
    "torchtitan": _torchtitan("FSDP2"),
    "torchtitan-tp": _torchtitan("TP2", "--parallelism.tensor_parallel_degree 2"),
    "zero2": _deepspeed(2),
    "zero3": _deepspeed(3),
}
