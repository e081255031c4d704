import pytest

from support.tensor_files import saved
from unscathed.comparison import compare_dumps


@pytest.fixture
def compared(tmp_path):
    """Saves two objects, and gives the report on the files."""

    def compare(baseline, target, **options):
        files = saved(tmp_path / "a.pt", baseline), saved(tmp_path / "b.pt", target)
        return compare_dumps(*files, **options)

    return compare


@pytest.fixture
def judged(compared):
    """The same for one tensor or value, with an optional rule."""

    def judge(baseline, target, rule=None, **options):
        rules = [("w", rule)] if rule else ()
        (found,) = compared({"w": baseline}, {"w": target}, rules=rules, **options).tensors
        return found

    return judge
