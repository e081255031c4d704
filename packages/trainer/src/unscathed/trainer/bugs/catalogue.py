"""The seeded bugs, by the kinds that public reports fall into."""

from dataclasses import dataclass
from typing import Literal

Process = Literal["rank", "engine", "supervisor"]
_PROCESSES: dict[str, Process] = {
    "restores": "rank",
    "steps": "rank",
    "engines": "engine",
    "supervision": "supervisor",
    "saves": "supervisor",
}


@dataclass(frozen=True)
class Bug:
    kind: str
    module: str
    # The smallest mode in which it can show.
    mode: str
    description: str

    @property
    def process(self) -> Process:
        return _PROCESSES[self.module]


_BY_KIND = {
    "state left out": {
        "heal_without_optimizer": ("restores", "dp2", "a heal leaves out Adam's state"),
        "heal_without_router_bias": ("restores", "dp2_cp2_ep2", "a heal leaves out buffers"),
        "heal_transfers_nothing": ("restores", "dp2", "a joiner keeps its initial state"),
        "resume_without_variance": ("restores", "dp1", "a resume drops Adam's second moment"),
    },
    "restored but not in effect": {
        "resume_with_stale_lr": ("restores", "dp1", "the scheduler is restored, its rate is not"),
        "heal_resets_adam_step": ("restores", "dp2", "a joiner's Adam counts from 0 again"),
        "resume_shares_adam_step": ("restores", "dp1", "all weights get one step counter"),
    },
    "RNG": {
        "heal_without_shuffler": ("restores", "dp2", "a joiner shuffles as in the first epoch"),
        "resume_draws_once_more": ("restores", "dp1", "the shuffler draws after its restore"),
        "resume_with_rank_0s_stream": ("restores", "dp1_pp2", "all stages get the first's dropout"),
        "dropout_follows_the_cell": ("steps", "dp2", "dropout is seeded by who does the work"),
    },
    "data position": {
        "heal_without_data_position": ("restores", "dp2", "a joiner reads from the start"),
        "resume_one_batch_ahead": ("restores", "dp1", "a resume skips a prefetched batch"),
        "second_resume_rereads": ("restores", "dp1", "the saved cursor counts from the resume"),
        "abort_consumes_batch": ("steps", "dp1", "a refused commit uses up its batch"),
        "lost_share_is_dropped": ("steps", "dp2", "nobody takes a dead cell's micro-batches"),
    },
    "scale after a shrink": {
        "shrink_keeps_old_divisor": ("steps", "dp2", "gradients are averaged over absent cells"),
        "loss_scales_with_members": ("steps", "dp2", "the logged loss falls with the members"),
    },
    "commit and lineage": {
        "commit_after_failed_allreduce": ("steps", "dp2", "a rank falls back on its own sum"),
        "update_before_commit": ("steps", "dp2", "a rank updates without waiting for the vote"),
        "only_rank_0_votes": ("supervision", "dp1_pp2", "a step commits on part of a cell"),
        "joiner_admitted_early": ("supervision", "dp2", "a cell is a member before its heal ends"),
    },
    "torn or lost snapshot": {
        "pointer_before_data": ("saves", "dp1", "`latest` is written before the checkpoint"),
        "newest_folder_trusted": ("saves", "dp1", "a checkpoint is written in place"),
        "retention_before_save": ("saves", "dp1", "the last good one is deleted to make room"),
        "restart_from_zero": ("saves", "dp1", "a restarted supervisor overlooks its own saves"),
        "full_disk_marked_saved": ("saves", "dp1", "a failed write is swallowed"),
    },
    "stale rollout weights": {
        "engine_keeps_old_weights": ("engines", "dp1_real_rollout", "only the first sync counts"),
        "engine_sync_cut_short": ("engines", "dp1_real_rollout", "a partial update is marked done"),
        "engine_serves_before_sync": ("supervision", "dp1_real_rollout", "a new one is not synced"),
    },
    "recovery never ends": {
        "link_reuses_old_keys": ("supervision", "dp2", "cells connect to an old generation"),
        "endless_heal": ("supervision", "dp2", "the members wait for a joiner left out"),
        "connect_ignores_abort": ("steps", "dp2", "a rank waits for a peer that died connecting"),
        "heartbeat_from_a_thread": ("steps", "dp1", "a hung rank still looks alive"),
    },
}
BUGS = {name: Bug(kind, *bug) for kind, bugs in _BY_KIND.items() for name, bug in bugs.items()}
