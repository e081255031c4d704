"""Real jobs under the profiler: `python profiled_job.py KIND FOLDER`.

Each trains twice, without it and with it, and fails unless the results are equal. The last
rank sleeps in one stage, since sleep takes as long on a loaded machine.
"""

import copy
import os
import pickle
import sys
import time

import torch
import torch.distributed as dist

from unscathed.profiler import Profiler

STEPS, DELAY_S = 24, 0.05


class Dawdle(torch.autograd.Function):
    seconds = 0.0

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.02 + Dawdle.seconds)
        return gradient


def dawdling(module):
    module.register_forward_hook(lambda _, __, output: Dawdle.apply(output))


def small_model(dawdler=0):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    dawdling(model[dawdler])
    return model


def ddp(profiler):
    """Its all-reduce is inside backward, which therefore takes as long on every rank."""
    model = torch.nn.parallel.DistributedDataParallel(small_model())
    optimizer = torch.optim.Adam(model.parameters())
    profiler.attach(model, optimizer)
    for _ in range(STEPS):
        optimizer.zero_grad()
        view = model(torch.rand(2, 4, 8) + dist.get_rank())
        view /= 2
        view.sum().backward()
        optimizer.step()
    assert b"unscathed" not in pickle.dumps(model._forward_hooks)
    return list(model.parameters())


def dtensor(profiler):
    from torch.distributed.tensor import init_device_mesh, parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = small_model(dawdler=1)
    parallel.parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
    optimizer = torch.optim.SGD(model.parameters())
    profiler.attach(model, optimizer)
    for _ in range(STEPS):
        (2 * model(torch.rand(4, 8, requires_grad=True) + 1)).sum().backward()
        optimizer.step()
    return [weight.to_local() for weight in model.parameters()]


def by_hand(profiler):
    model = torch.nn.parallel.DistributedDataParallel(small_model())
    for step in range(STEPS):
        profiler.begin_step(step)
        with profiler.stage("forward"):
            loss = model(torch.rand(4, 8)).sum()
        with profiler.stage("backward"):
            loss.backward()
    return [weight.grad for weight in model.parameters()]


def megatron(profiler):
    """Tensor parallelism spreads one rank's delay over its group. Megatron has its own timers."""
    from megatron.core import parallel_state
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.pipeline_parallel import get_forward_backward_func
    from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
    from megatron.core.timers import Timers
    from megatron.core.transformer import TransformerConfig

    from unscathed.trainer.rank import cpu_shim

    if not parallel_state.model_parallel_is_initialized():
        torch.compiler.set_stance("force_eager")
        cpu_shim.install()
        parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=1,
        hidden_size=16,
        num_attention_heads=2,
        tensor_model_parallel_size=2,
        use_cpu_initialization=True,
    )
    model = GPTModel(config, get_gpt_layer_local_spec(), vocab_size=32, max_sequence_length=8)
    dawdling(model.decoder.final_layernorm)
    profiler.attach(model, layers=True)
    theirs = config.timers = Timers(log_level=2, log_option="minmax")
    tokens = torch.arange(16).view(2, 8)

    def forward(batches, model):
        losses = model(tokens, tokens % 8, None, labels=tokens)
        return losses, lambda losses: (losses.mean(), {})

    for _ in range(STEPS):
        schedule = {"num_microbatches": 1, "seq_length": 8, "micro_batch_size": 2}
        get_forward_backward_func()(
            forward_step_func=forward, data_iterator=None, model=model, **schedule
        )
        for weight in model.parameters():
            dist.all_reduce(weight.grad, group=parallel_state.get_data_parallel_group())
    assert theirs("backward-compute").elapsed() > 0
    assert type(pickle.loads(pickle.dumps(copy.deepcopy(config))).timers) is Timers
    return [weight.grad for weight in model.parameters()]


def work(kind, folder, rank, size):
    store = dist.FileStore(f"{folder}.store", size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    job, methods = globals()[kind], dict(vars(dist.ProcessGroup))
    plain = job(Profiler(None))
    Dawdle.seconds = DELAY_S * (rank == size - 1)
    profiled = job(profiler := Profiler(folder))
    profiler.close()
    assert profiler.dropped == {"steps": 0, "marks": 0, "errors": 0}
    assert dict(vars(dist.ProcessGroup)) == methods
    assert all(map(torch.equal, plain, profiled))
    dist.barrier()


if __name__ == "__main__":
    kind, folder = sys.argv[1:]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    import torch._dynamo

    if kind == "megatron":
        import unscathed.trainer.entry.rank  # noqa: F401
    size = 4 if kind == "megatron" else 2
    fork = torch.multiprocessing.start_processes
    fork(lambda rank: work(kind, folder, rank, size), nprocs=size, start_method="fork")
