"""NCCL, as gloo."""

import datetime
import inspect
import types
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from unscathed.probe._emulated.patching import Function, replace, returning, wrap

_ALSO_BY_GLOO = ("nccl", "undefined")


class _Nccl:
    """Jobs make its options, and ask whether a backend is one."""

    NCCLConfig = types.SimpleNamespace

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()


def install() -> None:
    wrap(c10d, "_new_process_group_helper", _new_group)
    replace(dist, is_nccl_available=returning(True))
    replace(c10d, default_pg_nccl_timeout=datetime.timedelta(minutes=10))
    vars(dist).setdefault("ProcessGroupNCCL", _Nccl)
    replace(torch.cuda.nccl, version=returning((2, 27, 0)))
    replace(torch.nn.modules._functions.SyncBatchNorm, apply=staticmethod(_sync_batch_norm))
    for name, wrapper in _WRAPPERS.items():
        if hasattr(c10d, name):
            setattr(dist, name, wrap(c10d, name, wrapper))


def _new_group(make: Function, *arguments: Any, **options: Any) -> Any:
    """The group still answers with the backend that was asked for, on which jobs branch."""
    call = inspect.signature(make).bind(*arguments, **options).arguments
    if not any(name in (asked := call["backend"]) for name in _ALSO_BY_GLOO):
        return make(**call)
    group, store = make(**call | {"backend": "gloo", "backend_options": None, "device_id": None})
    if group in c10d._world.pg_map:
        c10d._world.pg_map[group] = "nccl" if asked == "undefined" else asked, store
    return group, store


def _barrier(
    wait: Function, group: Any = None, async_op: bool = False, *ignored: Any, **options: Any
) -> Any:
    return wait(group, async_op, **options | {"device_ids": None})


def _all_gather(
    gather: Function, tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False
) -> Any:
    """Gloo takes no pieces of different sizes."""
    if len({piece.shape for piece in tensor_list}) == 1:
        return gather(tensor_list, tensor, group, async_op)
    tensor_list[dist.get_rank(group)].detach().copy_(tensor)
    for source, piece in enumerate(tensor_list):
        work = dist.broadcast(piece, group=group, group_src=source, async_op=True)
        work.wait()
    return work if async_op else None


def _reduce(reduce: Function, *arguments: Any, **options: Any) -> Any:
    """Gloo has no PREMUL_SUM. The input is the last tensor, and also the output if it is alone."""
    op: Any = options.get("op")
    if op is None or op != dist.ReduceOp.PREMUL_SUM:
        return reduce(*arguments, **options)
    call = inspect.signature(reduce).bind(*arguments, **options).arguments
    factor = op.__getstate__()[1]
    if "input" in call:
        call["input"] = call["input"] * factor
    else:
        call["tensor"].mul_(factor)
    return reduce(**call | {"op": dist.ReduceOp.SUM})


def _sync_batch_norm(
    inputs: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any, *settings: Any
) -> Any:
    """Its own kernels exist only for a GPU."""
    from torch.distributed.nn.functional import all_reduce

    eps, momentum, group, _ = settings
    rows = inputs.float().movedim(1, -1)
    flat = rows.reshape(-1, rows.shape[-1])
    own = torch.stack([torch.ones_like(flat).sum(0), flat.sum(0), flat.square().sum(0)])
    count, total, squares = all_reduce(own, group=group)
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if running_mean is not None:
        running_mean.lerp_(mean.detach().to(running_mean), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach().to(running_var), momentum)
    normal = (rows - mean) * (variance + eps).rsqrt()
    return (normal if weight is None else normal * weight + bias).movedim(-1, 1).to(inputs.dtype)


_WRAPPERS: dict[str, Function] = {
    "barrier": _barrier,
    "all_gather": _all_gather,
    "all_reduce": _reduce,
    "reduce_scatter_tensor": _reduce,
    "reduce_scatter_single": _reduce,
}
