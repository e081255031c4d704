"""State that would matter later fails when it is lost. State that is never used again does not."""

import pytest

from support.checks import in_ci
from support.small_job import SAVE, small_job

OWN_SCHEDULER = """
class Decay:
    def __init__(self): self.steps = 0
    def step(self):
        self.steps += 1
        optimizer.param_groups[0]["lr"] /= 1 + (self.steps == 1000)
schedule = Decay()
"""


@pytest.mark.parametrize(
    ("setup", "after_step", "name"),
    in_ci(
        1,
        [
            (
                "schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1000)",
                "schedule.step()",
                "StepLR.last_epoch",
            ),
            (
                "schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1000)",
                "schedule.step(1.0)",
                "ReduceLROnPlateau.last_epoch",
            ),
            (OWN_SCHEDULER, "schedule.step()", "Decay.steps"),
            (
                "scaler = torch.amp.GradScaler('cpu')",
                "scaler.scale(loss); scaler.unscale_(optimizer); scaler.update()",
                "scaler._growth_tracker",
            ),
            ("tokens = 0", "tokens += 12; probe.state('other', {'tokens': tokens})", "tokens"),
        ],
    ),
    ids=["step", "plateau", "own", "scaler", "probe.state"],
)
def test_state_that_has_no_effect_yet_must_be_restored(check, setup, after_step, name):
    checked = check(small_job(setup=setup, after_step=after_step), plans=1)
    assert checked.result.verdict == "fail", checked
    assert checked.result.first_divergence.name == name


def test_state_that_is_set_anew_or_never_used_need_not_be(check):
    setup = """
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
    copy = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    """
    after_step = """
    schedule.last_epoch = step
    probe.state("other", {"step": step})
    if step == 0:
        copy = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    """
    checked = check(small_job(setup=setup, after_step=after_step), plans=1)
    assert checked, checked
    assert "loses copy.bias and copy.weight, which the job then does not use" in str(checked)


@pytest.mark.parametrize(
    ("resumed", "verdict"),
    in_ci(1, [("", "inconclusive"), ("ema = {k: torch.tensor(kept[k]) for k in kept}", "pass")]),
)
def test_an_average_that_starts_at_random_must_still_be_restored(check, resumed, verdict):
    setup = """
    noise = torch.Generator().manual_seed(time.time_ns())
    ema = {k: torch.randn(w.shape, generator=noise) for k, w in model.state_dict().items()}
    """
    after_step = """
    ema = {k: ema[k].lerp(w, 0.1) for k, w in model.state_dict().items()}
    kept = {k: average.tolist() for k, average in ema.items()}
    """
    checked = check(small_job(setup=setup, resumed=resumed, after_step=after_step), plans=1)
    assert checked.result.verdict == verdict, checked


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    "odd_start", ["saved and not any(out.parent.glob('*/*/again-4'))", "saved"]
)
def test_a_difference_must_come_every_time(check, odd_start):
    before_step = f"batch = batch * 1\nscale = 1 + 1e-6 * bool({odd_start})"
    setup = "model.weight.register_hook(lambda gradient: gradient * scale)"
    checked = check(small_job(setup=setup, before_step=before_step), plans=2, repeats=4)
    assert checked.result.verdict == ("fail" if odd_start == "saved" else "inconclusive"), checked
    assert ("differs from itself at times" in str(checked)) == (odd_start != "saved")


def test_a_job_that_saves_before_its_first_update_is_struck(check):
    setup = """
    experience = torch.zeros(3)
    if not (out / "gathered.pt").exists():
        experience += 1
        write(torch.ones(1), out / "gathered.pt")
    """
    script = small_job(setup=setup, before_step="batch += experience", save="pass")
    checked = check(script, plans=1)
    assert checked.result.verdict == "fail", checked


@pytest.mark.parametrize("keeps_gradients", in_ci(1, [False, True]))
def test_a_save_in_the_middle_of_a_step_must_hold_its_gradients(check, keeps_gradients):
    setup = "signal.signal(signal.SIGTERM, lambda *_: arguments.append('stop'))"
    before_step = f"""
    if "half" in kept:
        model.weight.grad, model.bias.grad = kept.pop("half")
    else:
        model(torch.dropout(batch * 2, 0, False)).sum().backward()
    if arguments:
        kept["half"] = [w.grad if {keeps_gradients} else None for w in model.parameters()]
        state = {{"model": model.state_dict(), "optimizer": optimizer.state_dict()}}
        state |= {{"step": step, "kept": kept}}
        {SAVE}
        sys.exit(143)
    """
    checked = check(small_job(setup=setup, before_step=before_step), kinds=["preempt"], plans=1)
    assert bool(checked) == keeps_gradients, checked
    assert ("lacks the accumulated gradients of 1 of" in str(checked)) != keeps_gradients


def test_a_fault_strikes_whoever_has_made_the_save_s_folder(check):
    save = f"if not (out.parent / 'target').exists(): (out / str(step)).mkdir()\n{SAVE}"
    checked = check(small_job(save=save), kinds=["torn_write"], plans=1)
    assert checked, checked


@pytest.mark.scheduled_only
def test_a_job_that_saves_by_the_clock_is_inconclusive(check):
    save = f"if not (out.parent / 'recording').exists() or step != 3: {SAVE}"
    checked = check(small_job(save=save), kinds=["torn_write"], plans=1)
    assert "No fault struck in these plans: torn writes" in str(checked)


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("schedule", "verdict"),
    [
        ("ExponentialLR(optimizer, 0.9)", "pass"),
        ("LambdaLR(optimizer, lambda at: 1 if at + first < 1000 else 0.1)", "pass"),
        ("LambdaLR(optimizer, lambda at: 1 if at < 1000 else 0.1)", "fail"),
    ],
)
def test_a_scheduler_that_is_made_anew_is_judged_by_its_future(check, schedule, verdict):
    before_step = f"if step == first: schedule = torch.optim.lr_scheduler.{schedule}"
    checked = check(small_job(before_step=before_step, after_step="schedule.step()"), plans=1)
    assert checked.result.verdict == verdict, checked


@pytest.mark.scheduled_only
def test_an_average_of_one_layer_in_numpy_must_be_restored(check):
    setup = "ema = {'weight': model.weight.detach().numpy().copy()}"
    after_step = "ema['weight'] = (ema['weight'] + model.weight.detach().numpy()) / 2"
    at = check(small_job(setup=setup, after_step=after_step), plans=1).result.first_divergence
    assert at.name == "ema.weight"


@pytest.mark.scheduled_only
def test_a_later_stage_with_its_own_optimizer_is_no_failure(check):
    stage = """
    torch.manual_seed(step)
    head = torch.nn.Linear(3, 1)
    tuner = torch.optim.SGD(head.parameters(), lr=0.1)
    for _ in range(2):
        head(torch.ones(3)).backward()
        tuner.step()
    """
    script = small_job(setup="step = 5", after_step=f"if step == 1:{stage}", end=stage)
    checked = check(script, families=["kills at other steps", "kills after a save"])
    assert checked, checked
