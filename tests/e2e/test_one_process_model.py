"""Each layout against plain PyTorch in one process, with dropout off."""

import collections

import pytest
import torch
from safetensors.torch import load_file

from support.checks import in_ci
from support.jobs import events
from support.plain_gpt import PlainGPT
from support.presets import TEXT_PRESETS
from unscathed.execution import get_common_train_args, get_ft_args, run_training
from unscathed.modes import resolve_mode
from unscathed.modes.models import model_shape
from unscathed.trainer.corpus import load_corpus

SEQUENCE = model_shape("tiny").sequence
TEXT = torch.tensor(list(load_corpus(None, model_shape("tiny"))))
# Two steps of warm-up from a quarter of the peak, then a cosine down to a tenth.
RATES = [0.75e-3, 1.875e-3, 3e-3, 1.65e-3]


class Recorded:
    def __init__(self, mode, folder, steps, **options):
        self.mode, self._folder = mode, folder
        command = get_common_train_args(mode, steps=steps, **options)
        ending = run_training([*command, *get_ft_args(mode), "--dropout=0"], mode, dump_dir=folder)
        assert ending.finished, ending.message
        self._reports = collections.defaultdict(list)
        for report in events(folder, "evidence"):
            self._reports[report["step"]].append(report)

    def samples(self, step):
        return [
            s for report in self._reports[step] if report["rank"] == 0 for s in report["samples"]
        ]

    def text(self, step):
        starts = [int(sample.split("/")[1]) * SEQUENCE for sample in self.samples(step)]
        return torch.stack([TEXT[start : start + SEQUENCE + 1] for start in starts])

    def metric(self, step, name):
        (value,) = {v for report in self._reports[step] for n, v in report["metrics"] if n == name}
        return float(value)

    def tensors(self, step, part, suffix=""):
        """Whole tensors, joined from every rank of every cell."""
        pieces = collections.defaultdict(dict)
        for report in self._reports[step]:
            dump = load_file(self._folder / report["dump"]) if "dump" in report else {}
            for label, tensor in dump.items():
                if label.startswith(f"{part}/") and label.endswith(suffix):
                    name = label.removeprefix(f"{part}/").removesuffix(suffix)
                    ways = self._ways(name, part)
                    held = pieces[name].setdefault(report["rank"] % ways, tensor)
                    assert torch.equal(held, tensor), f"replicas of {label} differ"
        return {name: _join(name, [p[i] for i in sorted(p)]) for name, p in pieces.items()}

    def _ways(self, name, part):
        if "layernorm" in name or "router" in name:
            # Recorded before Megatron adds up the parts that sequence parallelism leaves.
            return self.mode.tp if part == "gradients" and self.mode.sequence_parallel else 1
        return self.mode.etp if ".experts." in name else self.mode.tp


def _join(name, pieces):
    if "layernorm" in name or "router" in name:
        return sum(pieces)
    if "linear_fc1" in name:
        return torch.cat([piece.unflatten(0, (2, -1)) for piece in pieces], 1).flatten(0, 1)
    return torch.cat(pieces, 1 if "linear_fc2" in name or "linear_proj" in name else 0)


def assert_near(found, expected, limit):
    assert found.keys() == expected.keys()
    errors = {n: ((found[n] - e).norm() / e.norm()).item() for n, e in expected.items()}
    assert {name: error for name, error in errors.items() if not error <= limit} == {}


@pytest.mark.parametrize(
    ("name", "reduction"),
    in_ci(
        1,
        [
            *((name, "exact") for name in TEXT_PRESETS),
            ("dp2_cp2_pp2", "float"),
            ("dp1_tp2_pp2", "exact"),
            ("dp1_cp2_tp2_ep2_etp2", "exact"),
        ],
    ),
)
def test_a_layout_trains_like_one_process(tmp_path, name, reduction):
    run = Recorded(resolve_mode(name), tmp_path, len(RATES), reduction=reduction)
    initial = run.tensors(0, "weights")
    model = PlainGPT(initial)
    for step, rate in enumerate(RATES):
        assert run.metric(step, "loss") == pytest.approx(model.backward(run.text(step)), rel=1e-6)
        gradients = {name: weight.grad for name, weight in model.weights.items()}
        assert_near(run.tensors(step, "gradients"), gradients, 1e-4 if step else 2e-6)
        norm = model.update(rate)
        assert run.metric(step, "grad_norm") == pytest.approx(norm, rel=1e-5)
        assert norm > 0.5, "clipping had nothing to do"

    end = len(RATES)
    moments = {n: model.optimizer.state[w]["exp_avg"] for n, w in model.weights.items()}
    assert_near(run.tensors(end, "optimizer", "/exp_avg"), moments, 1e-4)
    moved = {name: weight - initial[name] for name, weight in run.tensors(end, "weights").items()}
    assert_near(moved, {name: w - initial[name] for name, w in model.weights.items()}, 1e-3)
    biases = {n.replace("weight", "expert_bias"): bias for n, bias in model.bias.items()}
    torch.testing.assert_close(run.tensors(end, "buffers"), biases)

    samples = [sample for step in range(end) for sample in run.samples(step)]
    assert len(set(samples)) == 48
    assert {f"epoch0/{window}" for window in range(42)} < set(samples)


@pytest.mark.scheduled_only
def test_bf16_is_near_one_process(tmp_path):
    run = Recorded(resolve_mode("dp2_tp2_pp2"), tmp_path, 1, precision="bf16")
    weights = run.tensors(0, "weights")
    assert {weight.dtype for weight in weights.values()} == {torch.bfloat16}
    model = PlainGPT(weights)
    assert run.metric(0, "loss") == pytest.approx(model.backward(run.text(0)), rel=2e-3)
    assert_near(run.tensors(0, "gradients"), {n: w.grad for n, w in model.weights.items()}, 5e-2)


@pytest.mark.scheduled_only
def test_dropout_is_on_by_default_and_the_seed_matters(tmp_path):
    mode = resolve_mode("dp1")
    losses = set()
    for flag in ("--dropout=0", "--seed=0", "--seed=1"):
        command = [*get_common_train_args(mode, steps=1), flag]
        assert run_training(command, mode, dump_dir=tmp_path / flag).finished
        losses.add(events(tmp_path / flag, "evidence")[0]["metrics"][0][1])
    assert len(losses) == 3
