"""docs/tutorial.md, followed as a reader would: save the loop, edit it, and run each command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.checks import in_ci
from support.isolation import ISOLATED

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
COMMANDS = [at for at, (language, _) in enumerate(BLOCKS) if language == "bash"]


def script_before(end):
    [script] = [text for language, text in BLOCKS if language == "python"]
    for edit in (text for language, text in BLOCKS[:end] if language == "diff"):
        lines = edit.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert script.count(f"\n{old}") == 1, edit
        script = script.replace(f"\n{old}", f"\n{new}")
    return script


def test_the_loop_has_30_lines():
    assert script_before(0).count("\n") == 30


@pytest.mark.parametrize("at", in_ci(1, COMMANDS))
def test_a_command_prints_what_the_page_shows(at, tmp_path, family):
    (tmp_path / "train.py").write_text(script_before(at))
    line = BLOCKS[at][1]
    env = {**family.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{family.env['PATH']}"}
    command = [*ISOLATED * ("torchrun" in line), "bash", "-c", line]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == ("# exits with 1" in line), done.stdout + done.stderr
    for _, shown in BLOCKS[at + 1 : at + 2]:
        assert shown.rstrip() in done.stdout
