"""Megatron's own `pretrain()` on a tiny GPT, from the megatron-core wheel.

unscathed check --emulate-cuda -- torchrun --nproc-per-node 2 --master-port {port} \\
    pretrain_gpt.py --save {out} --load {out} --tensor-model-parallel-size 2

It takes all of Megatron's flags. Those below come first, so yours override them. As it is, it
fails. With --mended it applies the changes in mends.py.
"""

import os
import sys

import megatron.core.datasets.utils
import mends
import torch
from megatron.core.enums import ModelType
from megatron.training import get_args, pretrain
from megatron.training.argument_utils import gpt_config_from_args, pretrain_cfg_container_from_args
from megatron.training.arguments import parse_and_validate_args

TINY = """
    --num-layers 2 --hidden-size 32 --num-attention-heads 2 --seq-length 16
    --max-position-embeddings 16 --tokenizer-type NullTokenizer --vocab-size 127
    --micro-batch-size 2 --global-batch-size 4 --lr 1e-3 --lr-decay-style cosine
    --train-iters 6 --save-interval 2 --eval-iters 0 --eval-interval 100 --log-interval 1
    --num-workers 0 --no-one-logger
"""
WITHOUT_CUDA_KERNELS = """
    --transformer-impl local --no-persist-layer-norm --no-gradient-accumulation-fusion
    --no-masked-softmax-fusion --no-rope-fusion
"""


class RandomTokens(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return self.samples

    def __getitem__(self, index):
        args, generator = get_args(), torch.Generator().manual_seed(index)
        return torch.randint(args.vocab_size, (args.seq_length + 1,), generator=generator)


def datasets(samples):
    return RandomTokens(samples[0]), None, None


def mean_loss(losses):
    loss = losses.float().mean()
    return loss, {"lm loss": loss.detach()}


def forward_step(batches, model):
    tokens = next(batches).cuda()
    inputs, labels = tokens[:, :-1], tokens[:, 1:].contiguous()
    positions = torch.arange(inputs.shape[1], device="cuda").expand_as(inputs)
    return model(inputs, positions, None, labels=labels), mean_loss


def own_flags(parser):
    parser.add_argument("--mended", action="store_true")
    return parser


if __name__ == "__main__":
    sys.argv[1:1] = (TINY + WITHOUT_CUDA_KERNELS).split()
    # Megatron demands this for tensor parallelism.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    # The wheel has this helper compiled, and lacks the Makefile that it would run.
    megatron.core.datasets.utils.compile_helpers = lambda: None
    # Every rank reads the data for itself.
    datasets.is_distributed = True
    args = parse_and_validate_args(own_flags)
    if args.mended:
        mends.replace_the_tracker_by_a_rename()
        mends.let_the_distributed_optimizer_load()
    config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args))
    pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)
