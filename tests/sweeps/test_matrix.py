import re
import subprocess

import pytest

from support.jobs import python
from sweeps.samples import CONFIGS, FILES, matrix, refusal, sweep

SMOKE = f"runner-model-sweep --runner-type h200 {FILES}"


def column(jobs, key):
    return [job[key] for job in jobs]


def seeds(count, runner="h200"):
    lists = f"scenarios: no_failure, modes: dp2, seeds: {list(range(count))}"
    return f"many: {{runner: {runner}, {lists}}}\n"


def test_a_full_sweep_is_the_product_of_each_configs_lists():
    jobs = matrix(f"full-sweep {FILES}")
    assert column(jobs, "exp-name") == ["moe"] * 8 + ["dense"] * 2 + ["old"]
    assert len(set(column(jobs, "id"))) == 11
    assert jobs[-1] == {
        # Stored results are found by it, so it must not change from release to release.
        "id": "old-no_failure-dp2-h100-17be0bda83da",
        "exp-name": "old",
        "runner": "h100",
        "runner-type": "h100",
        "image": "",
        "scenario": "no_failure",
        "mode": "dp2",
        "model": "tiny",
        "backend": "local",
        "precision": "fp32",
        "seed": 0,
        "format": 1,
    }


def test_scheduled_only_configs_are_left_out_aloud_unless_asked_for():
    done = sweep(f"full-sweep {FILES}")
    assert "Left out without --scheduled: 'soak' (a.yaml, line 17)" in done.stderr
    assert done.stdout.count("\n") == 1
    assert "soak" in column(matrix(f"full-sweep {FILES} --scheduled"), "exp-name")
    assert column(matrix(f"test-config {FILES} --key SOAK old"), "exp-name") == ["old", "soak"]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--runner-type H100", 1),
        ("--key dense", 2),
        ("--image example/trainer:1.0", 8),
        ("--scenario with-failure no_failure", 7),
        ("--mode=ep2_tp2_cp2_dp2", 4),
        ("--model TINY", 11),
        ("--backend ray --scenario deterministic", 2),
        ("--precision fp32", 3),
        ("--seed 1", 1),
    ],
)
def test_a_filter_keeps_some_jobs_under_the_same_ids(flags, count):
    jobs, everything = matrix(f"full-sweep {flags} {FILES}"), matrix(f"full-sweep {FILES}")
    assert len(jobs) == count
    assert all(job in everything for job in jobs)


def test_an_id_changes_with_any_setting(here):
    before = column(matrix(f"test-config --key moe {FILES}"), "id")
    (here / "a.yaml").write_text(CONFIGS.replace("trainer:1.0", "trainer:1.1"))
    assert not set(before) & set(column(matrix(f"test-config --key moe {FILES}"), "id"))


def test_each_node_gets_one_small_job_of_each_config_in_each_file(here):
    (here / "b.yaml").write_text(seeds(3))
    jobs = matrix(f"{SMOKE} --config-files=b.yaml")
    assert [(job["exp-name"], job["runner"]) for job in jobs] == [
        (name, f"h200_{node}") for name in ("moe", "dense", "many") for node in range(3)
    ]
    assert {(job["mode"], job["runner-type"]) for job in jobs} == {("dp2", "h200")}
    assert len(set(column(jobs, "id"))) == 9
    assert jobs == matrix(SMOKE.replace("a.yaml", "a.yaml b.yaml"))


def test_a_runner_sweep_puts_every_job_on_every_node():
    assert len(matrix(f"runner-sweep --runner-type h200 {FILES}")) == 30
    jobs = matrix(f"runner-sweep --runner-type h200 {FILES} --node H200_1")
    assert column(jobs, "runner") == ["h200_1"] * 10


def test_custom_needs_no_file_but_finds_a_nodes_type_in_one():
    line = "custom --runner h200_1 --scenario no_failure --mode dp2 real_rollout_dense"
    assert column(matrix(line), "model") == ["tiny", "default"]
    assert column(matrix(f"{line} --runner-config runners.yaml"), "runner-type") == ["h200"] * 2


def test_shards_split_a_sweep_that_github_would_refuse(here):
    (here / "a.yaml").write_text(seeds(256))
    assert len(matrix(f"full-sweep {FILES}")) == 256
    (here / "a.yaml").write_text("\n" + seeds(513))
    for flag in ("", "--shard 2/2"):
        message = refusal(f"full-sweep {FILES} {flag}")
        assert re.search(r"513 jobs.*'many' \(a.yaml, line 2\).*--shard 3/3", message)
    jobs = [job for part in "123" for job in matrix(f"full-sweep {FILES} --shard {part}/3")]
    assert sorted(column(jobs, "seed")) == list(range(513))


def test_nodes_count_towards_the_limit(here):
    (here / "a.yaml").write_text(seeds(101))
    (here / "runners.yaml").write_text(f"h200: {list(range(100))}")
    assert "10,100 jobs, over the limit" in refusal(f"runner-sweep --runner-type h200 {FILES}")


CUSTOM = "custom --runner h200 --scenario no_failure --mode dp2"
THIRTY = " ".join(map(str, range(1, 31)))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"full-sweep {FILES} --backend ray --seed 1", "empty: no job of 'moe' (a.yaml, line 1)"),
        (f"full-sweep {FILES} --scenario random", "scheduled-only: 'soak' (a.yaml, line 17)"),
        (f"full-sweep {FILES} --mode dp2 dp3", "Nothing in a.yaml matches. Unknown mode 'dp3'"),
        (f"full-sweep {FILES} --runner-type h20", "runners.yaml matches. Unknown runner type"),
        (f"full-sweep {FILES} --shard 12/12", "gets none of the 11 jobs"),
        (f"full-sweep {FILES} --shard 0/2", "Use I/N"),
        (f"full-sweep {FILES} --shard 2", "Use I/N"),
        (f"full-sweep {FILES} --node h200_0", "Use --node with runner-sweep"),
        (f"test-config {FILES} --key dens", "Did you mean 'dense'?"),
        (f"test-config {FILES}", "needs --key"),
        (f"runner-model-sweep {FILES}", "needs --runner-type and --runner-config"),
        ("runner-sweep --runner-type h200 --config-files a.yaml", "and --runner-config"),
        (f"{SMOKE} --node h100_0", "Unknown node 'h100_0'"),
        (f"{CUSTOM} --runner-config runners.yaml --runner h20", "Did you mean 'h200'?"),
        (f"{CUSTOM} --scenario engine_failure", "has no rollout engines"),
        (f"{CUSTOM} --seed {THIRTY} --model {THIRTY} --mode dp{THIRTY.replace(' ', ' dp')}", "27,"),
    ],
)
def test_a_wrong_request_is_refused(line, reason):
    assert reason in refusal(line)


def test_planning_needs_neither_torch_nor_a_big_machine_and_slows_no_other_command():
    script = """
        import sys
        sys.modules["torch"] = sys.modules["ray"] = None
        from unscathed.harness.cli.commands import app
        assert not {"yaml", "pydantic"} & set(sys.modules)
        app("sweep custom --runner a --scenario with_failure --mode dp512_tp4".split())
    """
    done = subprocess.run(python(script), capture_output=True, text=True)
    assert '"mode": "dp512_tp4"' in done.stdout, done.stderr
