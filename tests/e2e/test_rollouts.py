"""Reinforcement learning with live engines."""

import json
import os
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file

from support.jobs import events, eventually, python
from support.pretrained import save_model
from unscathed.execution import get_common_train_args, get_ft_args, run_training
from unscathed.modes import resolve_mode

TINY, DENSE = "dp2_cp2_real_rollout", "real_rollout_dense"
later = pytest.mark.scheduled_only


def log_probability_gaps(folder):
    """Megatron's against the engines', for each micro-batch that was dumped."""
    gaps = []
    for dump in map(load_file, folder.rglob("dumps/*/*")):
        for name in [name for name in dump if name.endswith("/log_p")]:
            engines = dump[name.replace("other", "inputs").replace("log_p", "engine_log_p")]
            gaps += (dump[name] - engines)[engines != 0].abs().tolist()
    assert len(gaps) > 48
    return torch.tensor(gaps)


@later
@pytest.mark.parametrize("mode", [TINY, DENSE])
def test_engines_and_the_sender_are_killed(passes, tmp_path, mode):
    assert all(fault["fired"] for fault in passes("engine_failure", mode)["faults"])
    lost = events(tmp_path / "run/target/phase_a", "engine_lost")
    assert [(event["step"], event["engine"]) for event in lost] == [(1, 1), (2, 0)]
    assert log_probability_gaps(tmp_path / "run").max() < 1e-4


@later
@pytest.mark.parametrize("mode", [TINY, DENSE])
def test_the_reward_converges_under_random_faults(passes, mode):
    result = passes("convergence", mode)
    assert len(result["faults"]) >= 3
    assert "converged" in [
        check["name"] for check in result["checks"] if check["verdict"] == "pass"
    ]


@pytest.mark.parametrize(
    ("family", "mode"),
    [
        pytest.param("qwen3", "dp1_cp2_tp2_real_rollout_dense", marks=later),
        ("llama", "dp1_pp2_real_rollout_dense"),
        pytest.param(None, "dp1_cp2_tp2_pp2_ep2_etp2_real_rollout", marks=later),
    ],
)
def test_megatron_s_log_probabilities_match_the_engines(tmp_path, monkeypatch, family, mode):
    monkeypatch.setenv("UNSCATHED_CACHE", str(tmp_path / "cache"))
    if model := family and str(tmp_path / family):
        save_model(tmp_path / family, family)
    layout = resolve_mode(mode)
    command = [*get_common_train_args(layout, steps=3, model=model), *get_ft_args(layout)]
    ending = run_training(command, layout, dump_dir=tmp_path / "run")
    assert ending.finished, ending.message
    assert log_probability_gaps(tmp_path / "run").max() < 1e-4


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("engine_keeps_old_weights", "served stale weights, those of step 0, as version 1"),
        pytest.param("engine_sync_cut_short", "such as half-written ones", marks=later),
    ],
)
def test_an_engine_with_other_weights_is_named(unscathed, bug, words):
    flags = ["--mode=dp1_real_rollout", "--steps=2", f"--bug={bug}", "--json"]
    process = unscathed("run", "no_failure", *flags)
    checks = {check["name"]: check for check in json.loads(process.stdout)["checks"]}
    assert (process.returncode, checks["engines"]["verdict"]) == (1, "fail")
    assert "step 1: engine " in checks["engines"]["message"]
    assert words in checks["engines"]["message"]


@later
def test_recorded_rollouts_of_the_user_s_prompts_need_no_engines(unscathed, passes, tmp_path):
    prompts, out = tmp_path / "prompts.jsonl", tmp_path / "recorded"
    prompts.write_text(
        '{"prompt": "The sky is ", "answer": "blue"}\n{"prompt": "1+1", "answer": 2}'
    )
    flags = ["--mode=dp1_real_rollout", f"--data={prompts}", "--steps=4"]
    assert unscathed("generate-data", *flags, "--out", out).stdout == f"{out}/rollouts\n"
    assert (
        "has no step_4.json" in unscathed("run", "no_failure", *flags[:2], "--rollouts", out).stderr
    )
    passes("with_failure", "dp2_real_rollout", *flags[1:], "--rollouts", out)
    assert events(tmp_path / "run/target/phase_b", "served") == []


@later
def test_an_engine_that_hangs_is_replaced_and_synced(family, tmp_path):
    harness = """
        import sys
        from unscathed.execution import run_training
        from unscathed.modes import resolve_mode
        run_training(sys.argv[2:], resolve_mode("dp1"), dump_dir=sys.argv[1])
    """
    mode = resolve_mode("dp1_real_rollout")
    job = [*get_common_train_args(mode, steps=100_000), *get_ft_args(mode), "--hang-limit=5"]

    def served_by_1(after=-1):
        return [e for e in events(tmp_path, "served") if e["engine"] == 1 and e["step"] > after]

    with subprocess.Popen(python(harness, tmp_path, *job), env=family.env) as process:
        try:
            eventually(served_by_1)
            [text] = [t for p in tmp_path.glob("events/*") if '"engine":1' in (t := p.read_text())]
            os.kill(json.loads(text.partition("\n")[0])["pid"], signal.SIGSTOP)
            [lost] = eventually(lambda: events(tmp_path, "engine_lost"))
            served = eventually(lambda: served_by_1(after=lost["step"]))[0]
        finally:
            process.kill()
    assert (lost["engine"], "made no progress" in lost["reason"]) == (1, True)
    published = {event["step"]: event["digest"] for event in events(tmp_path, "published")}
    assert served["digest"] == published[served["step"]]


@later
def test_with_no_engine_left_it_waits_for_a_new_one(passes):
    faults = [f"--fault=kill@step=1,point=generate,engine={engine}" for engine in (0, 1)]
    result = passes("custom", "dp2_real_rollout", "--steps=3", "--precision=bf16", *faults)
    assert all(fault["fired"] for fault in result["faults"])
