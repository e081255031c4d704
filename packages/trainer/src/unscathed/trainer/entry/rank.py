"""A rank's start: its device, its world, its share of the model, and then one of the two loops."""

import contextlib
import os

import torch
import torch._dynamo  # Optimizers load this on first use; here it is loaded before the fork.
import torch.distributed as dist
from megatron.core import parallel_state

from unscathed import probe
from unscathed.core import wire
from unscathed.trainer import bugs, devices
from unscathed.trainer.config import TrainConfig, TrainingError
from unscathed.trainer.model_files import model_file
from unscathed.trainer.rank import gloo_gaps
from unscathed.trainer.rank.baseline import train_in_one_world
from unscathed.trainer.rank.member import Member
from unscathed.trainer.rank.replica import Replica
from unscathed.trainer.rank.store import TIMEOUT, SupervisorStore
from unscathed.trainer.rollout.pretrained import WEIGHTS


def main(argument: wire.Message) -> None:
    config = TrainConfig(**argument["config"])
    mode, cell, rank = config.mode, argument["cell"], argument["rank"]
    supervisor = wire.connect(argument["supervisor"])
    _, corpus = supervisor.ask({"role": "rank", "ticket": argument["ticket"]})
    probe.identify(cell, rank, shard=str(mode.shard(rank)))
    bugs.plant(config.bug, "rank")

    placement = devices.place(mode, cell, rank, config.gpus, config.machines)
    device = _set_up_device(placement)
    # Held here, because torch keeps only the C++ half of a store alive.
    store = SupervisorStore(argument["supervisor"], argument["world"])
    independent = argument["independent"]
    dist.init_process_group(
        placement.backend,
        store=store,
        rank=rank if independent else mode.world_rank(cell, rank),
        world_size=mode.ranks_per_cell if independent else mode.world_size,
        timeout=TIMEOUT,
    )
    parallel_state.initialize_model_parallel(
        tensor_model_parallel_size=mode.tp,
        pipeline_model_parallel_size=mode.pp,
        context_parallel_size=mode.cp,
        expert_model_parallel_size=mode.ep,
        expert_tensor_parallel_size=mode.etp,
        create_gloo_process_groups=False,
    )
    with model_file(config, WEIGHTS, argument["supervisor"]) as config:
        replica = Replica(config, corpus, device, probe.profiler(world=argument["world"]))
    try:
        if independent:
            Member(replica, supervisor, argument["supervisor"], cell, rank).serve()
        else:
            train_in_one_world(replica, supervisor, cell, rank)
    except TrainingError as error:
        supervisor.ask({"op": "fatal", "reason": str(error)})


def _set_up_device(placement: devices.Device) -> torch.device:
    # Megatron's fused functions would otherwise be compiled again in every rank.
    torch.compiler.set_stance("force_eager")
    if placement.backend == "gloo":
        gloo_gaps.allow_uneven_all_gather()
        gloo_gaps.allow_reduce_scatter()
    if placement.gpu is None:
        from unscathed.trainer.rank import cpu_shim

        cpu_shim.install()
        # Without wake-up preemption, gloo is twice as fast when ranks outnumber cores.
        with contextlib.suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        return torch.device("cpu")
    torch.cuda.set_device(placement.gpu)
    torch.use_deterministic_algorithms(True)
    if placement.backend == "gloo":
        gloo_gaps.stage_sends_on_host()
        gloo_gaps.reduce_buckets_one_by_one()
    return torch.device("cuda", placement.gpu)
