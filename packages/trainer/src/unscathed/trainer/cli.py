"""The trainer's command line: train, prepare and describe."""

import argparse
import dataclasses
import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from unscathed.core.errors import UnscathedError, UsageError
from unscathed.execution.launcher import was_restarted
from unscathed.modes import FTTestMode, resolve_mode
from unscathed.modes.models import MODELS, model_shape
from unscathed.trainer.bugs import BUGS
from unscathed.trainer.cells import Cells
from unscathed.trainer.checkpoints import CheckpointFolder, Checkpoints
from unscathed.trainer.config import TrainConfig, TrainingError
from unscathed.trainer.corpus import load_corpus
from unscathed.trainer.devices import gpus_for, require_libraries
from unscathed.trainer.one_world import run_one_world
from unscathed.trainer.ranks import open_ranks
from unscathed.trainer.roster import Roster
from unscathed.trainer.supervisor import Supervisor


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    job = argparse.ArgumentParser(add_help=False)
    job.add_argument("--mode", required=True, help="a layout, such as dp2_cp2_pp2")
    job.add_argument("--model", default="tiny")
    job.add_argument("--data", type=Path, help="a text file to train on")
    job.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")

    parser = argparse.ArgumentParser(prog="python -m unscathed.trainer", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, dest="command")
    commands.add_parser("describe", help="print the models and seeded bugs as JSON")
    commands.add_parser("prepare", parents=[job], help="check that a job can run here")
    add = commands.add_parser("train", parents=[job], help="train", allow_abbrev=False).add_argument
    add("--steps", type=_positive, required=True, help="the length of training, across resumes")
    add("--exit-after", type=_positive, metavar="N", help="exit after N steps of this run")
    add("--load", type=Path, metavar="DIR", help="resume from the newest checkpoint here")
    add("--save", type=Path, metavar="DIR", help="save a checkpoint here on exit")
    add("--save-every", type=_positive, metavar="N", help="also save after every N steps")
    add("--seed", type=int, default=0)
    add("--precision", choices=["fp32", "bf16"], default="fp32")
    add("--reduction", choices=["exact", "float"], default="exact")
    add("--dropout", type=float, default=0.1)
    add("--cells", type=_positive, help="run the mode's dp replicas as independent cells")
    add("--wait-for-heals", action="store_true", help="wait for a lost cell after one step")
    add("--hang-limit", type=float, default=10.0, metavar="SECONDS", help="evict a silent cell")
    add("--bug", choices=list(BUGS), help="plant a recovery bug")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        {"describe": _describe, "prepare": _prepare, "train": _train}[args.command](args)
    except (TrainingError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except UnscathedError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _describe(args: argparse.Namespace) -> None:
    bugs = [{"name": name, **dataclasses.asdict(bug)} for name, bug in BUGS.items()]
    print(json.dumps({"models": [{"name": name} for name in MODELS], "bugs": bugs}))


def _load_job(args: argparse.Namespace) -> tuple[FTTestMode, bytes, int]:
    require_libraries()
    mode = resolve_mode(args.mode, model=args.model)
    return mode, load_corpus(args.data, model_shape(args.model)), gpus_for(args.device)


def _prepare(args: argparse.Namespace) -> None:
    _, corpus, gpus = _load_job(args)
    text = {"tokens": len(corpus), "data_digest": _digest(corpus)}
    print(json.dumps({"device": "cuda" if gpus else "cpu", "gpus": gpus, **text}))


def _digest(corpus: bytes) -> str:
    return hashlib.sha256(corpus).hexdigest()[:16]


def _train(args: argparse.Namespace) -> None:
    mode, corpus, gpus = _load_job(args)
    _require_consistent(args, mode)
    checkpoints = _checkpoints(args, mode, corpus)
    first_step = checkpoints.first_step()
    if first_step >= args.steps:
        raise UsageError(f"--load {args.load} is already at step {first_step}. Raise --steps.")
    config = TrainConfig(
        mode_name=mode.name,
        model_name=args.model,
        seed=args.seed,
        precision=args.precision,
        reduction=args.reduction,
        dropout=args.dropout,
        gpus=gpus,
        total_steps=args.steps,
        end_step=min(args.steps, first_step + (args.exit_after or args.steps)),
        saves=args.save is not None,
        save_every=args.save_every,
        bug=args.bug,
    )
    with open_ranks(config, corpus) as ranks:
        if args.cells:
            cells = Cells(ranks, mode.ranks_per_cell, args.hang_limit)
            roster = Roster(cells, mode.cells, args.wait_for_heals)
            Supervisor(config, cells, roster, checkpoints).run()
        else:
            run_one_world(config, ranks, checkpoints)
    print(f"trained steps {first_step} to {config.end_step - 1}")


def _require_consistent(args: argparse.Namespace, mode: FTTestMode) -> None:
    if args.cells not in (None, mode.cells):
        raise UsageError(f"--cells is {args.cells}, but mode '{mode.name}' has dp={mode.cells}.")
    if args.save_every and not args.save:
        raise UsageError("--save-every needs --save DIR.")
    if not 0 <= args.dropout < 1:
        raise UsageError(f"--dropout is {args.dropout}. Use a value from 0 up to, but below, 1.")
    if not args.hang_limit > 0:
        raise UsageError(f"--hang-limit is {args.hang_limit}. Use more than 0 seconds.")


def _checkpoints(args: argparse.Namespace, mode: FTTestMode, corpus: bytes) -> Checkpoints:
    identity = {
        "cell layout": dataclasses.replace(mode, dp=1).name,
        "model": args.model.lower(),
        "precision": args.precision,
        "text": _digest(corpus),
    }
    checkpoints = Checkpoints(
        source=args.load and CheckpointFolder(args.load.resolve(), identity),
        destination=args.save and CheckpointFolder(args.save.resolve(), identity),
    )
    if not was_restarted():
        checkpoints.require_unused_destination()
    return checkpoints
