"""Causes that are proved by putting them right, and losses that the user allows."""

import pytest

from support.small_job import SAVE, small_job
from unscathed.core.errors import UsageError

nightly = pytest.mark.scheduled_only


def lossy_job(*bugs):
    """Its batches are scaled by a number that decays, and by the mean of a buffer."""
    return small_job(
        setup="""
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
        eps, buffer, began = 1.0, [], time.time()
        """,
        resumed=f"""
        if "eps" not in {bugs}:
            eps = saved["eps"]
        if "buffer" not in {bugs}:
            buffer = saved["buffer"]
        if "scheduler" not in {bugs}:
            scheduler.load_state_dict(saved["scheduler"])
        """,
        before_step="buffer.append(step + 1.0); batch *= eps * sum(buffer) / len(buffer)",
        after_step="scheduler.step(); eps *= 0.9",
        save=f"state |= dict(eps=eps, buffer=buffer, scheduler=scheduler.state_dict()); {SAVE}",
    )


def line_of(text, words):
    return next(number for number, line in enumerate(text.split("\n"), 1) if words in line)


def test_three_bugs_are_each_proved_and_placed_in_one_check(check):
    job = lossy_job("eps", "buffer", "scheduler")
    checked = check(job, faults=["kill@step=3"], proves=True)
    causes = {cause.name: cause for cause in checked.result.causes}
    assert {name: cause.is_proved for name, cause in causes.items()} == dict.fromkeys(
        ["eps", "buffer", "scheduler"], True
    ), checked
    assert (causes["eps"].line, causes["eps"].detail) == (
        line_of(job, "eps, buffer"),
        "eps is 1, not 0.81",
    )
    assert causes["scheduler"].line == line_of(job, "scheduler = ")
    assert f"Cause, proved: `buffer` ({causes['buffer'].file}:" in str(checked)


@nightly
def test_one_of_two_optimizers_is_named(check):
    job = small_job(
        setup="critic = torch.nn.Linear(3, 3); opt_d = torch.optim.Adam(critic.parameters())",
        resumed="critic.load_state_dict(saved['critic'])",
        after_step="critic.zero_grad(); critic(batch).square().sum().backward(); opt_d.step()",
        save=f"state['critic'] = critic.state_dict(); {SAVE}",
    )
    [cause] = check(job, faults=["kill@step=3"], proves=True).result.causes
    assert (cause.name, cause.is_proved) == ("opt_d", True)


@nightly
def test_a_variable_of_a_function_is_put_right_too(check):
    job = lossy_job("eps").replace("torch.manual_seed(0)\n", "def main():\n@@", 1)
    head, body = job.split("@@")
    body = "".join(f"    {line}\n" for line in f"torch.manual_seed(0)\n{body}".split("\n"))
    [cause] = check(f"{head}{body}main()\n", faults=["kill@step=3"], proves=True).result.causes
    assert (cause.name, cause.is_proved) == ("eps", True)


@nightly
def test_what_cannot_be_put_right_is_called_a_guess(check):
    job = small_job(
        resumed="optimizer.state.clear()",
        before_step="batch += (step - first) / 10",
    )
    checked = check(job, faults=["kill@step=3"], proves=True)
    assert [cause.is_proved for cause in checked.result.causes] == [False, False], checked
    assert "Cause, a guess: `optimizer`" in str(checked)
    assert checked.result.causes[1].divergence.part == "inputs"


def test_a_resume_that_crashes_shows_the_jobs_own_line(check):
    job = small_job(resumed="model.load_state_dict(saved)")
    [cause] = check(job, faults=["kill@step=3"]).result.causes
    assert cause.line == line_of(job, "load_state_dict(saved)")
    assert f".py:{cause.line}: model.load_state_dict(saved)" in cause.message


def test_an_allowed_loss_is_put_right_and_listed(check):
    checked = check(lossy_job("buffer"), faults=["kill@step=3"], allow=("buf.*",))
    assert checked, checked
    assert "put right from the baseline: buffer." in str(checked)


@nightly
def test_an_allowed_loss_hides_no_other(check):
    job = lossy_job("buffer", "eps")
    checked = check(job, faults=["kill@step=3"], allow=("buffer",), proves=True)
    assert [(cause.name, cause.is_proved) for cause in checked.result.causes] == [("eps", True)]


@nightly
def test_an_allowance_that_matches_nothing_lists_what_it_could(check):
    with pytest.raises(UsageError, match=r"matches none of the job's state: .*buffer, .*eps"):
        check(lossy_job("buffer"), plans=1, allow=("replay",))
