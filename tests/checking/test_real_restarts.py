"""What differs between two real processes differs between ours, and a preemption is a real one."""

import pytest

from support.checks import in_ci
from support.small_job import SAVE, small_job
from unscathed.harness.search.checking import baselines


def test_each_start_has_another_hash_seed_than_the_one_before(check):
    checked = check(small_job(setup="print('hash', hash('a'))"), plans=2, cold=False)
    logs = sorted((checked.folder / "target/2/logs").iterdir())
    first, second, third = (log.read_text().split()[1] for log in logs)
    assert first != second != third


def test_parameters_in_the_order_of_a_set_fail(check):
    setup = """
    model = torch.nn.Sequential(*(torch.nn.Linear(3, 3, bias=False) for _ in range(12)))
    weights = dict(model.named_parameters())
    optimizer = torch.optim.Adam([weights[name] for name in set(weights)])
    """
    at = check(small_job(setup=setup), plans=1).result.first_divergence
    assert (at.step, at.part) == (2, "optimizer")


@pytest.mark.scheduled_only
def test_the_first_restart_is_a_new_interpreter(check):
    setup = "print('forked', 'unscathed.probe._attached.preloader' in sys.modules)"
    checked = check(small_job(setup=setup), plans=1, cold=True)
    logs = sorted((checked.folder / "target/1/logs").iterdir())
    assert [log.read_text().split()[1] for log in logs] == ["True", "False"]


@pytest.mark.parametrize(
    ("worker_init", "verdict"),
    in_ci(
        1, [("None", "fail"), ("lambda _: signal.signal(signal.SIGTERM, signal.SIG_IGN)", "pass")]
    ),
    ids=["workers die", "workers ignore it"],
)
def test_a_job_must_save_on_a_sigterm_that_its_workers_get_too(check, worker_init, verdict):
    setup = f"""
    signal.signal(signal.SIGTERM, lambda *_: arguments.append("stop"))
    loader = torch.utils.data.DataLoader(
        range(99), num_workers=1, worker_init_fn={worker_init}, generator=torch.Generator()
    )
    next(batches := iter(loader))
    """
    after_step = f"""
    if arguments:
        state = {{"model": model.state_dict(), "optimizer": optimizer.state_dict(), "kept": kept}}
        state["step"] = step + 1
        {SAVE}
        os._exit(143)
    """
    script = small_job(setup=setup, after_step=after_step, end="del batches")
    checked = check(script, kinds=["preempt"], plans=1)
    assert checked.result.verdict == verdict, checked
    assert ("their whole process group" in str(checked)) == (verdict == "fail")


@pytest.mark.scheduled_only
def test_a_job_that_only_notes_a_sigterm_need_not_save(check):
    setup = """
    signal.signal(signal.SIGTERM, lambda *_: print("noted"))
    next(batches := iter(torch.utils.data.DataLoader(range(99), num_workers=1)))
    """
    checked = check(small_job(setup=setup), kinds=["preempt"], plans=1)
    assert checked, checked


def test_peers_that_wait_for_a_dead_rank_are_stopped(check, monkeypatch):
    monkeypatch.setattr(baselines, "_REACTION_S", 1)
    # The job's first process stands for a rank that is blocked in a collective.
    setup = """
    if os.fork():
        while os.wait()[1]:
            time.sleep(9999)
        sys.exit()
    """
    checked = check(small_job(setup=setup), plans=1)
    assert checked, checked
    assert "neither ended nor went on" in str(checked)


def test_a_resize_that_was_not_announced_is_inconclusive(check):
    checked = check(small_job(resumed="os.environ['WORLD_SIZE'] = '2'"), plans=1)
    assert checked.result.verdict == "inconclusive"
    assert "restarted on 2 ranks, not 1" in str(checked)


def test_a_job_with_a_rank_that_is_not_observed_is_inconclusive(check):
    checked = check(small_job(setup="os.environ['WORLD_SIZE'] = '2'"))
    assert "Only 1 of the job's 2 ranks were observed" in str(checked)
