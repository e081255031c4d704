import pytest

from unscathed.trainer import watchdog
from unscathed.trainer.ranks import Rank


@pytest.fixture
def silent_for(monkeypatch):
    """Holds a vote in which a rank is silent that long, and says whether it was evicted."""
    now = [0.0]
    monkeypatch.setattr(watchdog.time, "monotonic", lambda: now[0])
    dog, rank = watchdog.Watchdog(2), Rank(0, 0)

    def vote(seconds, tick=0.1):
        dog.watch(rank)
        for _ in range(round(seconds / tick)):
            now[0] += tick
            if dog.tick():
                dog.note_vote(passed=False)
                return True
        dog.stamp(rank)
        dog.note_vote(passed=True)
        return False

    return vote


def test_a_silent_rank_is_evicted_at_the_least_limit(silent_for):
    assert [silent_for(seconds) for seconds in (0.1, 0.1, 2.2)] == [False, False, True]


def test_the_limit_follows_slower_steps_up_and_down(silent_for):
    assert not any(silent_for(seconds) for seconds in (1.5, 1.5, 5, 5, 15))
    assert not any(silent_for(0.1) for _ in range(32))
    assert silent_for(2.2)


def test_one_hiccup_does_not_raise_the_limit(silent_for):
    assert [silent_for(seconds) for seconds in (1.9, 0.1, 2.2)] == [False, False, True]


def test_a_pause_of_the_supervisor_counts_against_nobody(silent_for):
    assert not silent_for(60, tick=60)


def test_a_start_may_take_minutes_since_a_heal_may_be_the_first_on_its_node(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(watchdog.time, "monotonic", lambda: now[0])
    dog, quick, slow = watchdog.Watchdog(2), Rank(0, 0), Rank(1, 0)

    def is_evicted_within_a_minute():
        for _ in range(600):
            now[0] += 0.1
            if dog.tick():
                return True
        return False

    for rank in (quick, slow):
        dog.watch(rank, starting=True)
        dog.forget(rank)
    dog.watch(slow, starting=True)
    assert not any(is_evicted_within_a_minute() for _ in range(3))
    assert any(is_evicted_within_a_minute() for _ in range(2))
