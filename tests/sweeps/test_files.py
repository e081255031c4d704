import json

import pytest
import yaml

from sweeps.samples import CONFIGS, FILES, RUNNERS, matrix, refusal

EVERYTHING = f"runner-sweep --runner-type h200 h100 --scheduled {FILES}"
RETYPED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF and blank lines": lambda text: text.replace("\n", "\r\n\r\n").encode(),
    "JSON": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
}


@pytest.mark.parametrize("retype", RETYPED.values(), ids=RETYPED)
def test_files_read_the_same_however_they_were_saved(here, retype):
    clean = matrix(EVERYTHING)
    (here / "a.yaml").write_bytes(retype(CONFIGS))
    (here / "runners.yaml").write_bytes(retype(RUNNERS))
    assert matrix(EVERYTHING) == clean


def test_case_counts_only_in_what_the_user_names(here):
    clean = matrix(EVERYTHING)
    kept = ("moe:", "dense:", "old:", "soak:", "  image: example/trainer:1.0")
    lines = [line if line in kept else line.upper() for line in CONFIGS.splitlines()]
    (here / "a.yaml").write_text("\n".join(lines))
    assert matrix(EVERYTHING) == clean


def test_configs_may_share_settings_and_leave_one_null(here):
    clean = matrix(EVERYTHING)
    shared = CONFIGS.replace("old:", "old: &old").replace(
        "soak:\n  runner: h100", "soak:\n  <<: *old"
    )
    (here / "a.yaml").write_text(shared + "  seeds: null\n  image: ~\n")
    assert matrix(EVERYTHING) == clean


@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("precisions:", "precison:", 7, "Did you mean 'precisions'?"),
        ("precisions: [bf16]", "modes: [dp2]", 7, "`modes` is given twice"),
        ("runner: h200", "runner: h20", 2, "Did you mean 'h200'?"),
        ("runner: h200", "runner:", 1, "`runner` is missing"),
        ("runner: h200", "runner: [h200, h100]", 2, "a single value"),
        ("example/trainer:1.0", "--privileged x", 3, "is not an image"),
        ("with_failure", "with_faliure", 4, "Did you mean 'with_failure'?"),
        ("with_failure", "custom", 4, "needs faults"),
        ("with_failure", "engine_failure", 5, "has no rollout engines"),
        ("dp2_cp2_tp2_ep2", "dp2_cp2_pp", 5, "Did you mean 'dp2_cp2_pp2'?"),
        ("dp2_cp2_tp2_ep2", "dp2_tp3", 5, "splits 4 attention heads"),
        ("dp2_cp2_tp2_ep2", "dp1", 5, "another that survives"),
        ("dp2_cp2_tp2_ep2", "dp999999", 5, "over the limit of 4,096 ranks"),
        ("dp2_cp2_tp2_ep2", "tp1_DP2", 5, "has 'dp2' twice"),
        ("[local, ray]", "[local, rey]", 6, "Did you mean 'ray'?"),
        ("[local, ray]", "[]", 6, "`backends` is empty"),
        ("[bf16]", "[fp16]", 7, "Did you mean"),
        ("precisions: [bf16]", "models: [tinny]", 5, "Did you mean 'tiny'?"),
        ("precisions: [bf16]", "models: [tiny, default]", 5, "Name it once"),
        ("[dp4_cp2]", "[real_rollout_dense]\n  models: tiny", 20, "trains a pretrained model"),
        ("[0, 1]", "\n  - 0\n  - x", 14, "not a whole number"),
        ("[0, 1]", "[0, 1.5]", 12, "not a whole number"),
        ("[0, 1]", "[9999999999]", 12, "not a whole number"),
        ("only: true", "only: maybe", 21, "true or false"),
        ("old:", "moe:", 13, "`moe` is given twice"),
        ("old:", "MOE:", 13, "duplicate of the one in a.yaml, line 1"),
        ("old:", '"a\\nb":', 13, "visible characters"),
        ("[0, 1]", "[0, 1", 13, "not valid YAML"),
        pytest.param("[0, 1]", "[" * 5000, 12, "nested deeper", id="nested"),
        pytest.param(
            "[0, 1]", f"&n {list(range(200))}\n  models: *n", 8, "40,008 jobs", id="product"
        ),
        pytest.param(CONFIGS, "{}", 1, "the file is empty", id="nothing"),
        pytest.param(CONFIGS, "- moe", 1, "lines of `key: value`", id="list"),
    ],
)
def test_a_mistake_in_a_config_names_its_line(here, old, new, line, reason):
    (here / "a.yaml").write_text(CONFIGS.replace(old, new, 1))
    message = refusal(f"full-sweep {FILES}")
    assert message.startswith(f"a.yaml, line {line}: ")
    assert reason in message


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("H200: [x]", "line 3: the runner type 'H200' is already on line 1"),
        ("b200: [x, X]", "line 3: the list has 'X' twice"),
        ("b200:", "line 3: `b200` is empty"),
        ("b200: [x, ~]", "line 3: YAML reads this as null"),
        ("b200:\n- x\n- y\n- x", "line 6: the list has 'x' twice"),
        ("b200: x, y", "line 3: 'x, y' is not one node's label"),
        pytest.param(
            f"b: &n {list(range(100))}\n" + "".join(f"t{n}: *n\n" for n in range(100)),
            "over the limit of 10,000 nodes",
            id="aliases",
        ),
    ],
)
def test_a_mistake_in_the_runner_file_names_its_line(here, more, reason):
    (here / "runners.yaml").write_text(RUNNERS + more)
    assert reason in refusal(f"full-sweep {FILES}")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (CONFIGS, "b.yaml, line 1: the config 'moe' is a duplicate of the one in a.yaml, line 1"),
        ("# nothing", "b.yaml is empty"),
        ("#" * 200_000, "b.yaml is over the limit"),
    ],
    ids=["duplicate", "empty", "large"],
)
def test_a_second_file_is_checked_too(here, content, reason):
    (here / "b.yaml").write_text(content)
    assert reason in refusal("full-sweep --config-files a.yaml b.yaml")


ENTRY = '{"id": "a", "runner": "r", "scenario": "no_failure", "mode": "dp2"}'


def second(old, new):
    first = ENTRY.replace('"a"', '"b"')
    return f"[\n{first},\n{ENTRY.replace(old, new)}\n]"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("[]", "line 1: a plan is a JSON array of 1 to"),
        (ENTRY, "line 1: a plan is a JSON array"),
        ("\n[{]", "line 2: this is not valid YAML"),
        pytest.param("[" * 100_000, "nested deeper", id="nested"),
        pytest.param(" " * (9 << 20), "over the limit of 8 MiB", id="large"),
        ("[\udcff]", "not UTF-8"),
        (None, "Cannot read plan.json"),
        (second(ENTRY, "[]"), "job 2, line 3: a job should be a JSON object"),
        (second('"a"', '"B"'), "job 2, line 3: the id 'B' is given twice"),
        (second('"a"', '"../a"'), "cannot name the job's folder"),
        (second('"a"', '"earlier"'), "cannot name the job's folder"),
        (second('"id": "a", ', ""), "`id` is missing"),
        (second('"mode"', '"mod"'), "Did you mean 'mode'?"),
        (second("}", ', "Mode": "dp4"}'), "`mode` is given twice"),
        (second("}", ', "seed": [1]}'), "this should be a single value"),
        (second("}", ', "format": 2}'), "format 2; this release"),
        (second("dp2", "dq2"), "job 2, line 3: Mode 'dq2'"),
    ],
)
def test_a_wrong_plan_is_refused(here, content, reason):
    if content is not None:
        (here / "plan.json").write_bytes(content.encode(errors="surrogateescape"))
    assert reason in refusal("collect --plan plan.json .")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_may_be_written_by_hand(here, encoding):
    plan = f"[\r\n\r\n{ENTRY.replace('mode', 'MODE').replace('dp2', 'DP2')}\r\n]"
    (here / "plan.json").write_text(plan, encoding=encoding)
    assert matrix("collect --plan plan.json . --json --threshold 0")["missing"] == 1


def test_swapped_files_are_suspected():
    assert "swapped" in refusal("full-sweep --config-files runners.yaml --runner-config a.yaml")
