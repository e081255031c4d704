"""Changes that avoid two failures of Megatron 0.19.2. docs/scoreboard.md describes both."""

import contextlib
import os

import torch
from megatron.core.msc_utils import maybe_msc
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer


def replace_the_tracker_by_a_rename():
    open_in_place = maybe_msc.open

    @contextlib.contextmanager
    def write_aside(path):
        with open_in_place(f"{path}.tmp", "w") as file:
            yield file
        os.replace(f"{path}.tmp", path)

    def open_file(path, mode="r", *rest, **options):
        if mode == "w" and str(path).endswith("latest_checkpointed_iteration.txt"):
            return write_aside(path)
        return open_in_place(path, mode, *rest, **options)

    maybe_msc.open = open_file


def let_the_distributed_optimizer_load():
    """Without Apex it uses torch's Adam, whose state does not exist before the first step."""
    state_dict = DistributedOptimizer.state_dict
    load_state_dict = DistributedOptimizer.load_state_dict
    load_shard = DistributedOptimizer._set_main_param_and_optimizer_states

    def with_a_fresh_state(self):
        for group in self.optimizer.param_groups:
            for weight in (w for w in group["params"] if not self.optimizer.state[w]):
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self.optimizer.state[weight] = {"step": torch.tensor(0.0), **moments}
        return state_dict(self)

    def with_a_step_for_each_weight(self, saved):
        load_state_dict(self, saved)
        for state in self.optimizer.state.values():
            state["step"] = state["step"].clone()

    def with_the_step_left_alone(self, weight, tensors):
        # Only the parameter groups have the step that was saved. The shard's is the fresh one.
        load_shard(self, weight, {**tensors, "step": None})

    DistributedOptimizer._set_main_param_and_optimizer_states = with_the_step_left_alone
    DistributedOptimizer.state_dict = with_a_fresh_state
    DistributedOptimizer.load_state_dict = with_a_step_for_each_weight
