import json

import pytest
import torch
from torch import nn

from support.tensor_files import as_safetensors, filled, manifest_of, random
from unscathed.comparison import compare_dumps
from unscathed.comparison.diffing.report import describe, json_lines


def network():
    torch.manual_seed(0)
    layers = {"embed": nn.Linear(3, 4, bias=False), "head": nn.Linear(4, 2)}
    blocks = nn.ModuleList(nn.Linear(4, 4, bias=False) for _ in range(2))
    return nn.ModuleDict({**layers, "blocks": blocks})


def adam_state(parameters, step=1, **group):
    """As Adam saves it, which takes seconds to import."""
    state = {
        number: {"step": torch.tensor(float(step)), "exp_avg": parameter.detach() * step}
        for number, parameter in enumerate(parameters)
    }
    return {"state": state, "param_groups": [{"lr": 0.1, "params": list(state), **group}]}


def checkpoint(step, *, adam_step=None):
    model, adam_step = network(), adam_step or step
    return {
        "model.safetensors": as_safetensors(
            {name: weight + adam_step for name, weight in model.state_dict().items()}
        ),
        "optimizer.bin": adam_state(model.parameters(), adam_step),
        "scheduler.bin": {"last_epoch": step},
        "rng_state.pth": {"cpu": torch.arange(8, dtype=torch.uint8)},
    }


def run(folder, checkpoints):
    for name, files in checkpoints.items():
        filled(folder / name, files)
    return folder


def parameters(report):
    return [t.parameter for t in report.tensors if t.name.endswith("exp_avg")]


def test_a_counter_comes_first_and_equal_parts_are_named(tmp_path):
    a = filled(tmp_path / "a", checkpoint(100))
    b = filled(tmp_path / "b", checkpoint(100, adam_step=50))
    lines = describe(compare_dumps(a, b), 2).splitlines()
    assert lines[1:8] == [
        "  Differing: optimizer (10 of 12), weights (5 of 5)",
        "  Equal: generators, scheduler",
        "  5 are alike: scaled by 0.5.",
        "",
        "Optimizer, different, the first 6 of 10:",
        "  optimizer/state.0.step  baseline 100.0, target 50.0  float32[]; 4 more like it",
        "  optimizer/state.0.exp_avg  of embed.weight  scaled by 0.5  float32[4, 3]",
    ]
    assert "optimizer/state.0.step" in str(compare_dumps(manifest_of(a), b)).split("\n\n")[1][:80]


def test_a_counter_puts_its_part_before_those_that_would_come_first(compared):
    def state(n):
        norm = {"bias": random(2) + n, "num_batches_tracked": torch.tensor(n)}
        return {"rng": torch.tensor([n, 1]), "model": {"norm": norm}}

    assert str(compared(state(1), state(2))).split("\n\n")[1].splitlines()[:2] == [
        "Weights, different:",
        "  model.norm.num_batches_tracked  baseline 1, target 2  int64[]",
    ]


def test_a_part_that_a_rule_lets_pass_is_not_called_equal(compared):
    x = random(4)
    sides = [{"model": {"w": x * scale}, "step": step} for scale, step in ((1, 1), (1.001, 2))]
    lines = str(compared(*sides, rules=[(".*", "rel_l2 <= 0.1")])).splitlines()
    assert lines[1:4] == ["  Differing: progress (1 of 1)", "  Within tolerance: weights", ""]


@pytest.mark.parametrize(
    ("file", "key", "value", "part"),
    [
        ("last.ckpt", "state_dict.pos", random(2), "weights"),
        ("last.ckpt", "optimizer_states.0.state.0.step", 1, "optimizer"),
        ("last.ckpt", "lr_schedulers.0.last_epoch", 1, "scheduler"),
        ("last.ckpt", "global_step", 1, "progress"),
        ("last.ckpt", "hidden", random(2), "other tensors"),
        ("gan.pt", "generator.0.weight", random(2), "weights"),
        ("model.pt", "sampler.proj.weight", random(2), "weights"),
        ("model_optim_rng.pt", "opt_param_scheduler.num_steps", 1, "scheduler"),
        ("model_optim_rng.pt", "rng_state.0.torch", random(2), "generators"),
        ("model_optim_rng.pt", "args.save", "here", "other values"),
        ("mp_rank_00_model_states.pt", "module.pos", random(2), "weights"),
        ("scaler.pt", "scale", 2.0, "scaler"),
        ("sampler.bin", "epoch", 1, "data loader"),
    ],
)
def test_the_part_is_told_by_the_key_or_else_by_the_file(tmp_path, file, key, value, part):
    folder = filled(tmp_path, {file: {key: value}, "zzz.pt": {"x": 1}})
    assert compare_dumps(folder, folder).tensors[0].part == part


def test_a_bare_state_dict_is_all_weights(compared):
    state = {"cls_token": random(2), "head.bias": random(2)}
    assert {tensor.part for tensor in compared(state, state).tensors} == {"weights"}


@pytest.mark.parametrize("order", [list, reversed])
def test_a_shape_names_a_parameter_in_whatever_order_they_were_given(compared, order):
    model = network()
    state = {"net": model.state_dict(), "opt": adam_state(order(list(model.parameters())))}
    names = ["embed.weight", "head.weight", "head.bias", "blocks.*.weight", "blocks.*.weight"]
    assert parameters(compared(state, state)) == [f"net.{name}" for name in order(names)]


def test_layers_of_one_shape_never_get_each_others_names(compared):
    weights = {"actor.w": random(2), "critic.w": random(2, seed=1)}
    state = {"model": weights, "opt": adam_state(reversed(weights.values()))}
    assert parameters(compared(state, state)) == ["model.actor.w or model.critic.w"] * 2


def test_names_that_the_optimizer_saved_need_no_weights(compared):
    names, tensors = zip(*network().named_parameters(), strict=True)
    state = adam_state(tensors, param_names=list(names))
    assert parameters(compared(state, state)) == list(names)


@pytest.mark.parametrize("shapes", [[(4, 3), (2, 4), (2,), (9,)], [(4, 3)] * 3, [(2,)]])
def test_an_optimizer_of_other_weights_gets_no_names(compared, shapes):
    state = {"model": network().state_dict(), "opt": adam_state(random(*s) for s in shapes)}
    assert parameters(compared(state, state)) == [None] * len(shapes)


def test_sides_that_number_their_parameters_differently_get_no_names(compared):
    sides = [adam_state([random(2)] * 3, param_names=list(names)) for names in ("abc", "bac")]
    assert parameters(compared(*sides)) == [None, None, "c"]


def test_options_match_the_numbered_name_and_hide_no_parameter(tmp_path):
    a = filled(tmp_path, checkpoint(1))
    report = compare_dumps(a, a, include=r"optimizer/state\.0\.exp_avg")
    assert parameters(report) == ["embed.weight"]


def test_two_runs_part_at_their_first_differing_checkpoint(tmp_path):
    good = {f"step_{n}": checkpoint(n) for n in (10, 50, 100, 1000)}
    drift = {f"step_{n}": checkpoint(n, adam_step=max(n - 50, 50)) for n in (50, 100, 1000)}
    a, b = run(tmp_path / "a", good), run(tmp_path / "b", drift)
    report = compare_dumps(filled(a, {"config.json": "1"}), filled(b, {"config.json": "2"}))
    head, parts, first, *_ = str(report).split("\n\n")
    assert head.splitlines()[1:] == [
        "  The runs part at step_100. They agree up to step_50.",
        "  They also differ at 1 of 1 later checkpoint.",
        "  Only the baseline has step_10.",
    ]
    assert "Equal: generators, scheduler" in parts
    assert "step_100/optimizer/state.0.step" in first.splitlines()[1]
    assert "step_100/optimizer/state.0.exp_avg  of embed.weight" in first
    assert "step_1000/" not in str(report)
    assert "config.json" in str(report)
    document = json.loads("\n".join(json_lines(report)))
    assert document["first_differing_checkpoint"] == "step_100"
    assert {row["checkpoint"] for row in document["tensors"]} == {None, *good}


@pytest.mark.parametrize(
    ("names", "first"),
    [
        (["checkpoint-9/m.pt", "checkpoint-10/m.pt", "checkpoint-11/m.pt"], "checkpoint-10"),
        ([f"epoch={e}-step={s}.ckpt" for e, s in ((0, 9), (1, 3), (1, 9))], "epoch=1-step=3"),
        (["v2/model_500.pt", "v2/model_1000.pt", "v2/model_1500.pt"], "v2/model_1000"),
        (["states_0.pt", "states_1.pt", "states_2.pt"], None),
        (["rank_0.pt", "rank_4.pt", "rank_8.pt"], None),
    ],
)
def test_checkpoints_are_told_from_ranks_and_put_in_order(tmp_path, names, first):
    a = filled(tmp_path / "a", {name: {"w": random(2)} for name in names})
    b = filled(tmp_path / "b", {name: {"w": random(2) + n} for n, name in enumerate(names)})
    assert compare_dumps(a, b).first_differing_checkpoint == first


def test_a_time_that_always_differs_is_not_where_runs_part(tmp_path):
    def files(side):
        return {
            f"step_{n}.pt": {
                "time": side,
                "rng": n > 1 and side,
                "w.bias": random(2) + n // 3 * side,
            }
            for n in (1, 2, 3)
        }

    report = compare_dumps(*(filled(tmp_path / str(side), files(side)) for side in (1, 2)))
    assert str(report).splitlines()[1:4] == [
        "  The runs part at step_2. No training state is seen to differ up to step_1.",
        "  Something else differs earlier, such as step_1/time.",
        "  The weights first differ at step_3.",
    ]


def test_a_run_that_is_only_shorter_has_not_parted(tmp_path):
    a = run(tmp_path / "a", {f"step_{n}": checkpoint(n) for n in (1, 2)})
    report = compare_dumps(a, run(tmp_path / "b", {"step_1": checkpoint(1)}))
    assert (report.verdict, report.first_differing_checkpoint) == ("fail", None)
    assert "agree at every checkpoint that both have: step_1." in str(report)
