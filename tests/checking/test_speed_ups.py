"""Plans that run side by side, or are ended early, give the verdict that they would have anyway."""

import json

import pytest

from support.checks import in_ci
from support.small_job import SAVE, small_job
from unscathed.comparison import verify

nightly = pytest.mark.scheduled_only
FAMILIES = ("kills after a save", "kills inside a save")


def long_job(**lines):
    """It saves after every tenth of 40 steps."""
    return (
        small_job(**lines).replace("0, 6, {}", "0, 40, {}").replace("step % 2:", "step % 10 == 9:")
    )


def ended_early(checked):
    logs = (json.loads(path.read_text()) for path in checked.folder.glob("target/*/trial.json"))
    return [log["witness"] for log in logs if log["witness"]]


@nightly
def test_a_plan_is_ended_once_it_is_like_one_that_ran_to_its_end(check):
    checked = check(long_job(), families=FAMILIES)
    assert checked, checked
    assert ended_early(checked)
    for path in checked.folder.glob("target/*/trial.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"witness": None}))
    assert verify(checked.folder).verdict == "inconclusive"


LATE_BUGS = {
    "a leftover that a later step trips over": {
        "save": "torch.save(state, d := out / f'draft-{os.getpid()}'); d.replace(out / 'state.pt')",
        "end": "assert not list(out.glob('draft-*'))",
    },
    "a count that only a torn save loses": {
        "setup": "count = int((out / 'count').read_text() or 0) if (out / 'count').exists() else 0",
        "save": f"{SAVE}; count += 1; (out / 'count').write_text(str(count) if step < 25 else '9')",
        "end": "(out / 'result.json').write_text(json.dumps(dict(count=count)))",
    },
}


@pytest.mark.parametrize("lines", in_ci(0, LATE_BUGS))
def test_what_shows_only_at_the_end_is_still_caught(check, lines):
    checked = check(long_job(**lines), families=FAMILIES)
    assert checked.result.verdict == "fail", checked


@nightly
def test_plans_side_by_side_find_what_they_find_alone(check):
    job = small_job(save="torch.save(state, out / 'state.pt')")
    alone, together = (check(job, plans=8, jobs=jobs).result for jobs in (1, 2))
    assert (alone.verdict, together.verdict) == ("fail", "fail")
    assert alone.coverage == together.coverage
    assert [(c.check, c.plans) for c in alone.causes] == [
        (c.check, c.plans) for c in together.causes
    ]


@nightly
def test_runs_that_are_in_each_others_way_raise_no_false_alarm(check):
    lock = "import socket; lock = socket.socket(socket.AF_UNIX); lock.bind(f'\\0{sys.argv[0]}')"
    checked = check(small_job(prepare=lock, end="time.sleep(0.5)"), plans=10, jobs=2)
    assert checked, checked


@nightly
def test_a_job_whose_files_hold_their_path_runs_one_plan_at_a_time(check, capsys):
    assert check(small_job(save=f"state['out'] = str(out); {SAVE}"), plans=2, jobs=2)
    assert "since its files hold the path of {out}" in capsys.readouterr().err


@nightly
@pytest.mark.parametrize("contract", ["exact", "tolerance"])
def test_a_pass_keeps_no_large_tensor_and_can_be_judged_again(check, contract):
    job = small_job().replace("Linear(3, 3)", "Linear(3, 100_000)")
    checked = check(job, plans=2, contract=contract)
    assert checked, checked
    assert sum(path.stat().st_size for path in checked.folder.rglob("*")) < 1 << 20
