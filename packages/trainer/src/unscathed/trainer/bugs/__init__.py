"""Seeded recovery bugs. Each is a patch applied to a rank; the trainer holds no trace of them."""

import importlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Bug:
    description: str
    # The smallest mode in which it can show.
    mode: str


BUGS = {
    "heal_without_optimizer": Bug("a heal leaves out Adam's state", "dp2"),
    "heal_without_data_position": Bug("a healed cell reads the data from the start", "dp2"),
    "resume_with_stale_lr": Bug("a resume restores the scheduler but not the live rate", "dp2"),
    "engine_keeps_old_weights": Bug("an engine takes only its first sync", "dp2_cp2_real_rollout"),
    "engine_sync_cut_short": Bug("a partial update is marked done", "dp2_cp2_real_rollout"),
}


def plant(name: str) -> None:
    getattr(importlib.import_module("unscathed.trainer.bugs.patches"), name)()
