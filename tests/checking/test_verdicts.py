"""Jobs about which nothing can be proved, noisy jobs, and jobs with a less usual shape."""

import json
import textwrap

import pytest

from support.checks import PLANTED_JOB, in_ci
from unscathed.comparison import verify
from unscathed.core.errors import UnreadableError
from unscathed.core.record.search import FaultPlan
from unscathed.harness.search.checking import baselines
from unscathed.harness.search.loop import Bounds, Search

_LOOP = """
import os, sys, torch
from unscathed import probe
path = os.path.join(sys.argv[1], "state.pt")
torch.manual_seed(0)
model = torch.nn.Linear(3, 3)
optimizers = [torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)]
first, extra = 0, {{}}
{before}
things = [model, *optimizers]
if os.path.exists(path):
    first, states = torch.load(path)
    for thing, state in zip(things, states):
        thing.load_state_dict(state)
for step in range(first, 6):
    model.zero_grad()
    loss = model(torch.full([2, 3], step + 1.0)).square().mean()
    loss.backward()
{during}
    for optimizer in optimizers:
        optimizer.step()
    if step % 2:
        torch.save((step + 1, [thing.state_dict() for thing in things]), path + "~")
        os.replace(path + "~", path)
"""


def loop(before="", during="pass"):
    return _LOOP.format(before=textwrap.dedent(before), during=textwrap.indent(during, "    "))


def reasons(checked):
    assert checked.result.verdict == "inconclusive", checked
    return str(checked)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("print('hello')", "No step was observed"),
        (loop("optimizers = []"), "No step was observed"),
        (loop(during="1 / 0"), "ZeroDivisionError"),
        (loop("optimizers[0].param_groups[0]['lr'] = 0"), "weights never moved"),
        (loop(during="model.bias.grad /= 0"), "NaN or infinite"),
        (loop("probe.track('thing', object())"), "the probe cannot compare"),
        (loop("import time", "model.bias.grad += time.time_ns() % 999983"), "a clock"),
    ],
    ids=["no torch", "no optimizer", "crash", "frozen", "nan", "unreadable", "clock"],
)
def test_a_job_that_proves_nothing_is_inconclusive(check, script, words):
    checked = check(script)
    assert words in reasons(checked)
    assert checked.result.plans_tried == 0


def test_a_job_that_never_saves_is_inconclusive(check):
    assert "never saves" in reasons(check(PLANTED_JOB, "never_saves"))


def test_a_job_that_differs_from_itself_is_told_what_to_seed(check):
    text = reasons(check(PLANTED_JOB, "unseeded"))
    assert "differ from step 0 on" in text
    assert "Seed torch.manual_seed, or judge it against its own noise" in text


@pytest.mark.scheduled_only
def test_a_job_that_differs_when_it_is_forked_is_started_cold(check):
    is_forked = "'unscathed.probe._attached.preloader' in sys.modules"
    before = f"model.bias.data += {is_forked} and os.path.isdir(sys.argv[1] + '/../baseline/2')"
    checked = check(loop(before), plans=1, cold=True)
    assert checked, checked
    assert (checked.folder / "baseline/3").exists()


def test_a_search_that_ends_before_any_resume_is_inconclusive(check, monkeypatch):
    try_plans = Search._try_plans

    def with_the_budget_spent(self):
        self._subject.bounds = Bounds(budget_s=1e-3)
        try_plans(self)

    monkeypatch.setattr(Search, "_try_plans", with_the_budget_spent)
    assert "search ended before any resume" in reasons(check(loop()))


def test_a_resume_that_hangs_fails(check, monkeypatch):
    monkeypatch.setattr(baselines, "_PATIENCE_S", 3)
    checked = check(PLANTED_JOB, "hangs", plans=1)
    assert checked.result.verdict == "fail"
    assert "never ended" in checked.result.causes[0].message


def test_noise_is_tolerated_when_asked(check):
    checked = check(PLANTED_JOB, "noise", plans=2, contract="tolerance")
    assert checked, checked


@pytest.mark.parametrize(
    ("bug", "part"),
    in_ci(
        1, [("weights_rounded", "weights"), ("extra_draw", "rng"), ("without:warmup", "scheduler")]
    ),
)
def test_noise_hides_no_bug(check, bug, part):
    checked = check(PLANTED_JOB, "noise", bug, plans=1, contract="tolerance")
    assert checked.result.verdict == "fail", checked
    assert checked.result.first_divergence.part == part, checked


def test_a_job_that_is_too_noisy_cannot_pass(check):
    checked = check(PLANTED_JOB, "unseeded", plans=1, contract="tolerance")
    assert "could hide a bug" in reasons(checked)


def test_two_optimizers_make_one_step(check):
    two = "optimizers = [torch.optim.Adam([p]) for p in model.parameters()]"
    checked = check(loop(two), plans=2)
    assert checked, checked
    assert "6 steps on 1 rank" in str(checked)


@pytest.mark.parametrize(
    ("before", "during", "part", "name"),
    in_ci(
        1,
        [
            ("probe.track('seen', extra)", "extra['n'] = extra.get('n', 0) + 1", "other", "seen/n"),
            ("", "probe.metric('count', step - first)", "other", "count"),
            ("", "probe.samples([step - first])", "inputs", "ids"),
        ],
    ),
)
def test_what_the_job_reports_is_compared(check, before, during, part, name):
    at = check(loop(before, during), plans=1).result.first_divergence
    assert (at.step, at.part) == (2, part)
    assert name.endswith(at.name) or at.name.endswith(name)


@pytest.mark.scheduled_only
def test_a_named_point_is_struck_and_a_clock_is_left_out(check):
    during = "probe.point('my point')\nprobe.metric('time', time.time())"
    checked = check(loop("import time", during), plans=8)
    assert checked, checked
    assert "1 of 1    kills at the job's points" in str(checked)
    assert "metrics/time" in checked.result.notes[0]


def test_plans_with_one_cause_are_reported_once_with_the_smallest(check):
    checked = check(PLANTED_JOB, "moments_dropped", plans=3)
    [cause] = checked.result.causes
    # The fourth plan is the shrinker's.
    assert (cause.plans, cause.plan, cause.faults) == (3, 4, "kill after the update of step 2")


def test_a_record_that_was_cut_or_changed_is_refused(check):
    checked = check(loop(), plans=1)
    events = max((checked.folder / "target/1/events").iterdir(), key=lambda p: p.stat().st_size)
    lines = events.read_bytes().splitlines(keepends=True)
    for damaged in (lines[:-1], [lines[0], b"!" + lines[1][1:], *lines[2:]]):
        events.write_bytes(b"".join(damaged))
        with pytest.raises(UnreadableError, match=events.name):
            verify(checked.folder)


def test_a_fault_that_never_strikes_proves_nothing(check):
    checked = check(loop(), plans=1)
    stored = json.loads((checked.folder / "check.json").read_text())
    late = {**stored["plans"][0]["faults"][0], "updates": 99}
    plan = FaultPlan(family="late", faults=[late])
    assert "No fault struck" in reasons(check(loop(), plans=[plan]))


def test_a_loss_scale_that_is_lost_is_named(check):
    before = "scaler = torch.amp.GradScaler('cpu', growth_interval=1)"
    during = (
        "scaler.scale(model.bias.sum()).backward()\nscaler.unscale_(optimizers[0])\nscaler.update()"
    )
    at = check(loop(before, during), plans=1).result.first_divergence
    assert (at.part, at.name) == ("other", "scaler._scale")


@pytest.mark.scheduled_only
def test_work_that_was_saved_as_text_can_be_lost(check):
    script = """
import json, pathlib, sys, torch
out, weight, first = pathlib.Path(sys.argv[1]), torch.ones(2, requires_grad=True), 0
optimizer = torch.optim.SGD([weight], lr=0.1)
if oldest := min(out.glob("*.json"), default=None):
    first, weight.data = int(oldest.stem), torch.tensor(json.loads(oldest.read_text()))
for step in range(first, 4):
    weight.grad = weight.detach().clone()
    optimizer.step()
    (out / f"{step + 1}.json").write_text(json.dumps(weight.tolist()))
"""
    assert "Lost work: the job resumed at step 1" in str(check(script, plans=1))


@pytest.mark.scheduled_only
def test_a_variable_that_is_restored_alone_does_not_make_a_fresh_start_a_resume(check):
    before = "best = int(open(path + '.best').read()) if os.path.exists(path + '.best') else 0"
    during = "best = max(best, step + 1)\nopen(path + '.best', 'w').write(str(best))"
    kill = {"kind": "kill", "point": "optimizer_step", "step": 0, "cell": 0}
    plans = [FaultPlan(family="kills", faults=[{**kill, "updates": n}]) for n in (1, 3)]
    checked = check(loop(before, during), plans=plans)
    assert checked, checked


@pytest.mark.scheduled_only
def test_a_failing_plan_is_shrunk_to_the_first_save(check):
    result = check(PLANTED_JOB, "without:adam", plans=1).result
    [cause] = result.causes
    assert (result.plans_tried, cause.plan, cause.plans) == (1, 2, 1)
    assert [fault.step for fault in result.faults] == [2]
