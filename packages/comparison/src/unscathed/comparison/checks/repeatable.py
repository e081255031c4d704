"""`repeatable`: an unmodified job's runs with no fault are equal, so a difference means a bug."""

from unscathed.comparison.causes.wording import divergence_at
from unscathed.comparison.checks.protocol import NOISY, Check, Findings, note, unproven
from unscathed.comparison.history.inferred.baseline import Baseline, must_repeat
from unscathed.comparison.history.inferred.noise import NOISE_FACTOR
from unscathed.comparison.history.inferred.run import Expectations
from unscathed.comparison.history.inferred.values import differing, name_of, of_part, part_of
from unscathed.core.record.result import Divergence
from unscathed.core.text import listing

_SEEDS = {
    "rng/torch": "torch.manual_seed",
    "rng/torch.cuda": "torch.manual_seed",
    "rng/random": "random.seed",
    "rng/numpy.random": "numpy.random.seed",
}


def repeatable(expected: Expectations) -> Findings:
    baseline, noise = expected.baseline, expected.noise
    if not baseline.have_equal_lengths or not (noise or baseline.repeats):
        yield unproven(_variation(baseline, has_tolerance=bool(noise)), ends_judging=True)
    if noise:
        limits = listing(f"{part} {limit:.1g}" for part, limit in noise.limits.items())
        message = f"the limits, {NOISE_FACTOR} times the job's own noise, are {limits}"
        if noise.too_noisy:
            advice = _what_to_seed(baseline)
            yield unproven(f"{message}. That could hide a bug. {advice}", kind=NOISY)
        return message
    for later in (Baseline(baseline.second, run) for run in expected.runs[2:] if run.training):
        if not later.repeats:
            yield unproven(_variation(later, has_tolerance=False))
    if masked := baseline.masked:
        names = [
            f"the generator {name_of(key)}" if part_of(key) == "rng" else key for key in masked
        ]
        which = listing(names, at_most=5)
        yield note(f"Left out, as two runs with no fault differ in nothing else: {which}.")
    return "two runs with no fault are equal"


def _variation(baseline: Baseline, has_tolerance: bool) -> str:
    how = "make different numbers of steps"
    if at := _first_variation(baseline):
        how = f"differ from step {at.step} on, first in {at.part} {at.name}"
    way_out = "" if has_tolerance else ", or judge it against its own noise: --contract tolerance"
    advice = _what_to_seed(baseline)
    return f"the job differs from itself: two runs with no fault {how}. {advice}{way_out}"


def _first_variation(baseline: Baseline) -> Divergence | None:
    found = []
    for place in baseline.processes:
        for position, (a, b) in enumerate(baseline.pairs(place)):
            if keys := list(filter(must_repeat, differing(a.state, b.state))):
                found.append(divergence_at(baseline.step(position), place, keys, a.state, b.state))
                break
    return min(found, key=lambda divergence: divergence.step, default=None)


def _what_to_seed(baseline: Baseline) -> str:
    generators = sorted(of_part(baseline.varying_clues, "rng"))
    # Python and NumPy start from a random state in every job, used or not.
    used = [key for key in generators if key in baseline.advancing or key not in _SEEDS]
    used += [key for key in generators if key == "rng/torch"]
    seeds = [_SEEDS.get(key, f"the generator `{name_of(key)}`") for key in used or generators]
    others = "a clock, the order of a set (PYTHONHASHSEED) or a kernel that is not deterministic"
    if used:
        return f"Seed {listing(dict.fromkeys(seeds))}"
    return f"Try {listing(seeds)}, and look for {others}" if seeds else f"Look for {others}"


CHECK = Check("repeatable", 20, baselines=repeatable)
