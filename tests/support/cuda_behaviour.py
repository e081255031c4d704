"""What a job may expect of CUDA. Each function is a case, to be run under the emulator.

It prints the outcome of each as JSON, so that all share one import of torch.
"""

import copy
import io
import json
import multiprocessing
import pickle
import sys
import threading
import traceback
import unittest

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

GPU0, GPU1, CPU = torch.device("cuda:0"), torch.device("cuda:1"), torch.device("cpu")
raises = unittest.TestCase().assertRaisesRegex


def a_seed_that_is_set_before_the_first_use_holds():
    assert not torch.cuda.is_initialized()
    torch.manual_seed(5)
    assert torch.cuda.is_available()
    assert torch.cuda.initial_seed() == 5


def tensors_are_where_they_were_put():
    x = torch.ones(3, device="cuda")
    on_the_gpu = [x, x * 2, x[1:], x.new_zeros(2), x.new_tensor([1]), torch.zeros_like(x), x.half()]
    on_the_gpu += [torch.tensor([1.0], device=0), torch.ones(2).to(x), copy.deepcopy(x)]
    on_the_gpu += [
        torch.cuda.FloatTensor([1]),
        torch.ones(1).type(x.type()),
        torch.ones(1).type_as(x),
    ]
    with torch.device("cuda"):
        on_the_gpu += [torch.randn(2), torch.tensor([1]), nn.Linear(2, 2).weight]
    assert {t.device for t in on_the_gpu} == {GPU0}, [t.device for t in on_the_gpu]
    on_the_host = [
        x.cpu(),
        torch.zeros_like(x, device="cpu"),
        torch.Tensor(3).copy_(x),
        torch.ones(2),
    ]
    assert [t.device for t in on_the_host] == [CPU] * len(on_the_host)
    assert (x.to(GPU1).device, x.type(), x.get_device()) == (GPU1, "torch.cuda.FloatTensor", 0)


def a_move_copies_and_staying_does_not():
    x = torch.zeros(2, device="cuda")
    snapshot = x.cpu()
    x += 1
    assert snapshot.tolist() == [0, 0]
    assert x.cuda() is x
    assert x.to("cuda:0") is x
    assert torch.as_tensor(x, device="cuda") is x
    array = snapshot.numpy()
    torch.as_tensor(array, device="cuda").add_(1)
    assert array.tolist() == [0, 0]


def a_gradient_is_where_its_tensor_is():
    host, gpu = torch.ones(2, requires_grad=True), torch.tensor([1.0], device=0, requires_grad=True)
    (host.cuda()[1] * gpu).sum().backward()
    assert (host.grad.device, gpu.grad.device) == (CPU, GPU0)


def a_file_keeps_the_device():
    torch.save(torch.ones(2, device=GPU1), file := io.BytesIO())
    for location, device in [
        (None, GPU1),
        ("cpu", CPU),
        ("cuda:0", GPU0),
        (lambda s, _: s.cuda(0), GPU0),
    ]:
        assert torch.load(io.BytesIO(file.getvalue()), map_location=location).device == device
    assert pickle.loads(pickle.dumps(torch.ones(2).cuda())).device == GPU0


def each_gpu_has_its_own_generator():
    torch.zeros(1, device=GPU1)
    torch.manual_seed(0)
    host, first, second = torch.get_rng_state(), *torch.cuda.get_rng_state_all()
    drawn = nn.functional.dropout(torch.ones(64, device=GPU1))
    assert host.equal(torch.get_rng_state())
    assert first.equal(torch.cuda.get_rng_state(0))
    assert not drawn.equal(nn.functional.dropout(torch.ones(64, device=GPU1)))
    torch.cuda.set_rng_state(second, GPU1)
    assert drawn.equal(nn.functional.dropout(torch.ones(64, device=GPU1)))


def a_generator_of_the_job_s_own_is_on_a_gpu():
    generator, default = torch.Generator("cuda").manual_seed(1), torch.cuda.get_rng_state()
    twin = copy.deepcopy(generator)
    first, second = (torch.rand(8, device="cuda", generator=generator) for _ in range(2))
    assert first.equal(torch.empty_like(first).uniform_(generator=twin))
    assert not first.equal(second)
    assert default.equal(torch.cuda.get_rng_state())
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.Generator(), torch.Generator)
    with raises(RuntimeError, "device type for generator"):
        torch.rand(1, generator=generator)


def activation_checkpointing_draws_the_same_again():
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(nn.functional.dropout, x, use_reentrant=True)
    y.sum().backward()
    assert x.grad.equal(y)


def what_crashes_on_a_gpu_crashes():
    x = torch.ones(2, device="cuda")
    with raises(TypeError, "ByteTensor"):
        torch.set_rng_state(torch.get_rng_state().cuda())
    with raises(TypeError, "ByteTensor"):
        torch.cuda.set_rng_state(torch.cuda.get_rng_state().cuda())
    with raises(TypeError, "to numpy"):
        x.numpy()
    for other in (torch.ones(2), torch.ones(2, device=GPU1)):
        with raises(RuntimeError, "two devices"):
            x.mul_(0.5).add_(other)
    assert (x * torch.tensor(2.0))[torch.tensor([0])].is_cuda


def an_optimizer_whose_state_is_left_on_the_host_crashes():
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    model.cuda()
    with raises(RuntimeError, "two devices"):
        optimizer.step()


def autocast_and_the_scaler_work():
    model, scaler = nn.Linear(2, 1).cuda(), torch.amp.GradScaler(init_scale=2.0**40)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with torch.autocast("cuda"):
        output = model(torch.ones(2, device="cuda"))
    assert output.dtype == torch.float16
    assert model(torch.ones(2).cuda()).dtype == torch.float32
    scaler.scale(output.float().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**39


def autocast_widens_what_it_does_on_a_gpu():
    x = torch.full([1000], 100.0, device="cuda", dtype=torch.float16)
    with torch.autocast("cuda"):
        assert (x.sum().item(), x.softmax(0).dtype) == (100_000, torch.float32)


def a_recurrent_model_takes_packed_sequences():
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 4).cuda(), [3, 2])
    with torch.autocast("cuda"):
        output, lengths = nn.utils.rnn.pad_packed_sequence(nn.LSTM(4, 4).cuda()(packed)[0])
    assert (output.device, lengths.device) == (GPU0, CPU)


def data_parallel_runs_on_one_gpu():
    assert nn.DataParallel(nn.Linear(2, 2), [0])(torch.ones(4, 2)).device == GPU0


def a_choice_of_attention_kernel_is_accepted():
    x = torch.ones(1, 1, 4, 8, device="cuda")
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        assert nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1).is_cuda


def streams_events_and_pinned_memory_work():
    stream, start, end = torch.cuda.Stream(), torch.cuda.Event(True), torch.Event()
    start.record()
    with torch.cuda.stream(stream):
        x = torch.empty(2, pin_memory=True)
        x.to("cuda", non_blocking=True).record_stream(stream)
    torch.cuda.current_stream().wait_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0
    assert x.is_pinned()
    assert not torch.ones(1).is_pinned()
    assert torch.cuda.max_memory_allocated() == 0 < torch.cuda.mem_get_info()[0]


def a_loader_pins_what_its_workers_load():
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), 2, num_workers=1, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True, True]


def _report_device(queue):
    queue.put(str(torch.rand(1, device="cuda").device))


def threads_and_children_have_the_gpu():
    queue = multiprocessing.SimpleQueue()
    for kind in (threading.Thread, multiprocessing.get_context("fork").Process):
        (helper := kind(target=_report_device, args=(queue,))).start()
        helper.join()
        assert not queue.empty()
        assert queue.get() == "cuda:0"


def nccl_works_under_ddp():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=GPU0)
    model = nn.parallel.DistributedDataParallel(
        nn.Linear(2, 2).cuda(), device_ids=[0], gradient_as_bucket_view=True
    )
    for _ in range(3):
        model(torch.ones(2)).sum().backward()
    dist.barrier(device_ids=[0])
    dist.all_reduce(total := torch.ones(1).cuda(), op=dist._make_nccl_premul_sum(0.5))
    assert (dist.get_backend(dist.new_group()), model.module.bias.grad.device) == ("nccl", GPU0)
    assert total.item() == 0.5
    _synced_batch_norm_equals_the_plain_one()
    dist.destroy_process_group()


def _synced_batch_norm_equals_the_plain_one():
    plain, x = nn.BatchNorm2d(3).cuda(), torch.randn(2, 3, 2, 2, device="cuda")
    synced = copy.deepcopy(plain)
    state = synced.weight, synced.bias, synced.running_mean, synced.running_var
    y = nn.modules.batchnorm.sync_batch_norm.apply(x, *state, 1e-5, 0.1, dist.group.WORLD, 1)
    torch.testing.assert_close((y, *state[2:]), (plain(x), plain.running_mean, plain.running_var))


def a_compiled_model_runs_eagerly():
    model = torch.compile(nn.Linear(2, 2).cuda())
    assert model(torch.ones(2).cuda()).is_cuda
    assert list(model.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]


def the_default_type_can_be_a_gpu_s():
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    on_the_gpu = torch.ones(1)
    torch.set_default_tensor_type("torch.FloatTensor")
    assert (on_the_gpu.device, torch.ones(1).device) == (GPU0, CPU)


def a_graph_is_refused():
    with raises(NotImplementedError, "CUDA graphs cannot be emulated"):
        torch.cuda.CUDAGraph()


def _outcome(case):
    try:
        case()
    except BaseException:
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    with open(sys.argv[1], "w") as report:
        json.dump({name: _outcome(globals()[name]) for name in sys.argv[2:]}, report)
