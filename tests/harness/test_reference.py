import dataclasses

import pytest

from support.jobs import python
from unscathed.core import UsageError
from unscathed.harness.scenarios.reference import Options, reference_driver

pytest.importorskip("megatron")


def test_two_sides_cannot_train_on_two_texts(tmp_path):
    def run(side, text):
        (tmp_path / "data.txt").write_text(text * 60)
        options = Options(scenario="no_failure", mode="dp2", data=tmp_path / "data.txt")
        driver = dataclasses.replace(reference_driver(options), command=lambda *_: python("pass"))
        return driver.run(tmp_path / "run", side)

    run("baseline", "a")
    with pytest.raises(UsageError, match=r"The text to train on.* have changed"):
        run("target", "b")
    assert run("target", "a").result is not None
