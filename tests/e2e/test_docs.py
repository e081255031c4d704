"""The commands of the docs, run as they stand. Each must exit with 0, or as its comment says.

Those of pip and Nox are what installs and starts these tests, so they are only looked up.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as distributed_checkpoint
import typer

from support.isolation import ISOLATED
from unscathed.harness.cli import file_commands
from unscathed.harness.cli.commands import app

ROOT = Path(__file__).parents[2]
IN_EVERY_RUN = ("diff.md",)


def commands(page):
    blocks = re.findall(r"^```bash\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines()]


def is_run(line):
    return not line.startswith(("./nox", "pip ", "prek ", ".nox/"))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if commands(page)]


@pytest.fixture
def workplace(tmp_path):
    """With the files that the docs take the reader to have."""
    for folder in ("examples", ".github"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "examples/check/plain_loop.py", tmp_path / "train.py")
    tensors = {"w": torch.arange(6.0), "grad__w": torch.ones(6)}
    torch.save(tensors, tmp_path / "before.pt")
    for name in ("after", "model", "dump_a/0", "dump_b/0"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        safetensors.torch.save_file(tensors, tmp_path / f"{name}.safetensors")
    for name in ("ckpt", "ckpt_on_2_ranks", "ckpt_on_4_ranks"):
        distributed_checkpoint.save(tensors, checkpoint_id=tmp_path / name, no_dist=True)
    return tmp_path


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page.name in IN_EVERY_RUN else pytest.mark.scheduled_only)
        for page in PAGES
        # The tutorial has a test of its own.
        if any(map(is_run, commands(page))) and page.name != "tutorial.md"
    ],
    ids=lambda page: page.name,
)
def test_a_pages_commands_work_in_order(page, workplace, family):
    env = {key: value for key, value in family.env.items() if not key.startswith("UNSCATHED_R")}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    if page.name == "trainer.md":
        shutil.rmtree(workplace / "ckpt")
    folder = workplace
    for line in filter(is_run, commands(page)):
        if line.startswith("cd "):
            folder /= line.removeprefix("cd ")
            continue
        command = [*ISOLATED * ("--backend ray" in line), "bash", "-c", line]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        stated = re.search(r"# exits with (\d)", line)
        assert done.returncode == int(stated[1] if stated else 0), line + done.stdout + done.stderr
    assert family.alive() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_the_options_sessions_and_extras_that_it_names(page):
    for line in commands(page):
        program, *words = shlex.split(line.partition(" > ")[0], comments=True)
        if program == "unscathed" and words[0] not in file_commands.PURPOSES:
            parse(typer.main.get_command(app), words)
        elif program == "./nox" and "-s" in words:
            assert is_a_session(words[words.index("-s") + 1]), line
        elif extra := re.fullmatch(r"pip install '\.\[(\w+)\]'", line):
            assert f"\n{extra[1]} = [" in (ROOT / "pyproject.toml").read_text()


@functools.cache
def is_a_session(name):
    return subprocess.run([ROOT / "nox", "--list", "-s", name], capture_output=True).returncode == 0


def parse(command, words):
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("unscathed", words)


def test_a_wrong_option_or_session_would_be_noticed():
    assert not is_a_session("units")
    with pytest.raises(Exception, match="--mood"):
        parse(typer.main.get_command(app), ["run", "no_failure", "--mood", "dp2"])
