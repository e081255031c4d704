"""Saves one state from several ranks, in each way that torch and Megatron shard it.

python save_sharded.py FOLDER RANKS...
"""

import multiprocessing
import os
import sys
from pathlib import Path

import torch


def state():
    generator = torch.Generator().manual_seed(0)
    shapes = {"rows": (10, 6), "columns": (4, 8), "short": (3,), "same": (5,), "grid": (8, 12)}
    tensors = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    tensors["columns"] = tensors["columns"].bfloat16()
    return {"model": tensors, "step": 7, "betas": (0.9, 0.95)}


def megatron_state():
    layers = torch.arange(4 * 6 * 8.0).view(4, 6, 8)
    return {**{f"decoder.layers.{n}.w": layer for n, layer in enumerate(layers)}, "iteration": 7}


def save_with_torch(folder, rank, ranks):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._extension import ZStandard
    from torch.distributed.checkpoint.filesystem import SerializationFormat
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    line, grid = init_device_mesh("cpu", (ranks,)), init_device_mesh("cpu", (ranks // 2, 2))
    places = {
        "rows": (line, [Shard(0)]),
        "columns": (grid, [Replicate(), Shard(1)]),
        "short": (line, [Shard(0)]),
        "same": (line, [Replicate()]),
        "grid": (grid, [Shard(0), Shard(1)]),
    }
    whole = state()
    whole["model"] = {n: distribute_tensor(x, *places[n]) for n, x in whole["model"].items()}
    writers = {
        "dcp": {},
        "zstd": {"_extensions": [ZStandard()]},
        "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
    }
    for name, options in writers.items():
        saved = {"model": whole["model"]} if name == "safetensors" else whole
        dcp.save(saved, storage_writer=dcp.FileSystemWriter(folder / name, **options))
    for name, consolidate in (("hugging_face", False), ("consolidated", True)):
        writer = dcp.HuggingFaceStorageWriter(
            str(folder / name), save_distributed=True, enable_consolidation=consolidate
        )
        dcp.save({"model": whole["model"]}, storage_writer=writer)
    (folder / "dtensor").mkdir(exist_ok=True)
    torch.save(whole, folder / "dtensor" / f"state_world_size_{ranks}_rank_{rank}.pt")


def save_sharded_tensors(folder, rank, ranks):
    """Each rank has every `ranks`th row, so that some have several shards and some have none."""
    from torch.distributed._shard.sharded_tensor import Shard, init_from_local_shards

    whole = state()
    for name, x in whole["model"].items():
        shards = [
            Shard.from_tensor_and_offsets(x[n : n + 1].clone(), [n, 0][: x.ndim], rank)
            for n in range(rank, len(x), ranks)
        ]
        whole["model"][name] = init_from_local_shards(shards, *x.shape)
    (folder / "sharded_tensor").mkdir(exist_ok=True)
    torch.save(whole, folder / "sharded_tensor" / f"state_{rank}.pt")


def save_with_megatron(folder, rank, ranks):
    """Two ranks share each layer's columns, and the layers are divided among such pairs."""
    torch.cuda.synchronize = lambda: None
    torch.cuda.current_device = lambda: "cpu"
    from megatron.core import dist_checkpointing
    from megatron.core.dist_checkpointing.mapping import ShardedObject, ShardedTensor

    whole, (stage, half) = megatron_state(), divmod(rank, 2)
    sharded = {"iteration": whole["iteration"]}
    for n in range(stage, 4, ranks // 2):
        part = whole[f"decoder.layers.{n}.w"].chunk(2, 1)[half].contiguous()
        sharded[f"w{n}"] = ShardedTensor.from_rank_offsets(
            "decoder.layers.w", part, (0, n, 4), (2, half, 2), prepend_axis_num=1
        )
    sharded["rng"] = ShardedObject("rng_state", {"seed": half}, (2,), (half,), replica_id=stage)
    (folder / "megatron").mkdir(exist_ok=True)
    dist_checkpointing.save(sharded, str(folder / "megatron"))


def save(rank, folder, ranks):
    from megatron.core.dist_checkpointing.strategies import filesystem_async

    # Megatron would spawn this manager, which then imports torch again on every rank.
    filesystem_async._results_queue = multiprocessing.get_context("fork").Manager().Queue()
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=ranks)
    save_with_torch(folder, rank, ranks)
    save_sharded_tensors(folder, rank, ranks)
    save_with_megatron(folder, rank, ranks)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    # Imported once, before the ranks are forked.
    import megatron.core.dist_checkpointing  # noqa: F401

    for count in map(int, sys.argv[2:]):
        (folder := Path(sys.argv[1], str(count))).mkdir()
        torch.multiprocessing.start_processes(save, (folder, count), count, start_method="fork")
