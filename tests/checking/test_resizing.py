"""Jobs that come back on another number of ranks."""

from types import SimpleNamespace

import pytest

from support.checks import RESIZED_JOB, in_ci
from unscathed.comparison.checks.resize.restored import Restore


def resized(check, words, ranks=(2, 3), **options):
    options = {"faults": [f"resize@step=2,to={ranks[1]}"]} | options
    return check(RESIZED_JOB, "{ranks}", *words.split(), ranks=ranks, **options)


SOUND = {
    "flat": ("flat", (2, 3)),
    "fsdp": ("fsdp", (3, 1)),
    "fsdp-tp": ("fsdp-tp", (4, 2)),
    "from one rank": ("fsdp-tp", (1, 4)),
    "zero": ("zero", (2, 3)),
    "flat from one rank": ("flat", (1, 3)),
    "interleaved": ("interleaved", (2, 3)),
    "bf16": ("ddp bf16", (2, 3)),
    "dropout": ("fsdp dropout", (2, 3)),
    "batch norm": ("ddp batch-norm", (2, 1)),
    "ema": ("ddp ema counts", (2, 1)),
}


@pytest.mark.parametrize(("words", "ranks"), in_ci(1, SOUND))
def test_a_sound_resize_passes_and_says_what_it_could_not_compare(check, words, ranks):
    checked = resized(check, words, ranks)
    assert checked, checked
    assert "restored bit for bit" in str(checked)
    assert "cannot be equal in bits" in str(checked)


BUGS = {
    "lost row": ("fsdp lost-row", "0.weight/exp_avg_sq differs in row 62, and in no other"),
    "swapped rows": ("fsdp swapped-rows", "exp_avg_sq has the saved values in another order"),
    "2D lost row": ("fsdp-tp lost-row", "0.weight/exp_avg_sq differs in row 62"),
    "new ranks": ("ddp new-ranks", "exp_avg is absent"),
    "zero new ranks": ("zero new-ranks", "exp_avg is absent"),
    "lost tail": ("flat lost-tail", "exp_avg differs in element 1347"),
    "wrong shard": ("flat wrong-shard", "exp_avg has the saved values in another order"),
    "buffers": ("ddp batch-norm buffers", "buffers 2.running_mean is all zeros"),
    "ema": ("ddp ema lost-ema", "other average.0"),
    "global batch": ("ddp batch-per-rank", "the global batch has 48 samples, not 24"),
    "place in the data": ("ddp place-per-rank", "lacks 24 samples of the baseline's"),
    "place under dropout": ("ddp dropout place-per-rank", "lacks 24 samples of the baseline's"),
    "scale": ("ddp scale", "is 2 times the baseline's"),
    "scale in bf16": ("ddp bf16 scale", "times the baseline's"),
    "scale under dropout": ("ddp dropout scale", "is 2 times the baseline's"),
    "rate": ("ddp rate", "lr group0 is 0.04, not 0.02"),
}


@pytest.mark.parametrize(("words", "named"), in_ci(1, BUGS))
def test_a_resharding_bug_is_named(check, words, named):
    checked = resized(check, words, ranks=(2, 4))
    assert checked.result.verdict == "fail", checked
    [cause] = checked.result.causes
    assert (cause.check, cause.divergence.step) == ("resize", 2), checked
    assert named in cause.message, checked


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("words", "named"),
    [("ddp miscounts", "other tokens is 54, not 60"), ("ddp ema decay", "was restored, but ends")],
)
def test_state_that_goes_wrong_only_after_the_resume_is_named(check, words, named):
    [cause] = resized(check, words, ranks=(2, 4)).result.causes
    assert named in cause.message


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("ddp ignores-size", "the resize changed nothing"),
        ("ddp noise", "some inputs are not the"),
        ("ddp noisy-labels", "draws from the generator torch"),
    ],
)
def test_a_resize_that_proves_nothing_is_inconclusive(check, words, why):
    checked = resized(check, words)
    assert checked.result.verdict == "inconclusive", checked
    assert why in checked.result.causes[0].message


@pytest.mark.scheduled_only
def test_every_size_is_tried_and_what_it_saves_is_resumed(check):
    checked = resized(check, "fsdp", ranks=(2, 3, 1), faults=[], kinds=["resize"])
    assert checked, checked
    covered = {family.family: family.covered for family in checked.result.coverage}
    assert covered == {"resizes to 3 ranks": 2, "resizes to 1 rank": 2, "two resizes": 3}


def test_a_restore_is_inconclusive_if_what_was_saved_is_not_in_the_record():
    [finding] = Restore(SimpleNamespace(saved={}, first={}, knows_saved=False)).findings()
    assert finding.verdict == "inconclusive"
