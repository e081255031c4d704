"""Buckets as Megatron's distributed optimizer saves them: a chunk for each parameter and gap."""

import pickle

import pytest
import torch
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

from unscathed.comparison import compare_dumps

BUCKET = "optimizer.distributed.dp_group_idx_0.gbuf_idx_0.dtype_(a, b).bucket_idx_0.exp_avg"
# Where each chunk ends, and its rank. Rank 1 begins inside a parameter, and rank 2 inside a gap.
ALIGNED = {10: 0, 64: 0, 96: 0, 128: 1, 150: 1, 160: 1, 192: 2, 200: 2}
UNALIGNED = {10: 0, 64: 0, 70: 0, 200: 0}


def saved(folder, name, ends, changed=None):
    folder.mkdir()
    data, chunks, places = torch.ones(200), [], {}
    if changed is not None:
        data[changed] = 7
    for start, end in zip([0, *ends], ends, strict=False):
        torch.save(data[start:end].clone(), file := folder / f"__{ends[end]}_{start}.distcp")
        chunks.append(ChunkStorageMetadata(torch.Size([start]), torch.Size([end - start])))
        places[MetadataIndex(name, [start])] = _StorageInfo(file.name, 0, file.stat().st_size)
    about = TensorStorageMetadata(TensorProperties(data.dtype), data.shape, chunks)
    (folder / ".metadata").write_bytes(pickle.dumps(Metadata({name: about}, storage_data=places)))
    return folder


@pytest.mark.parametrize(
    ("name", "ends", "changed", "is_padding"),
    [
        *((BUCKET, ALIGNED, at, True) for at in (10, 63, 150, 191)),
        *((BUCKET, ALIGNED, at, False) for at in (9, 64, 96, 127, 149, 192)),
        (BUCKET, UNALIGNED, 10, False),
        ("weight", ALIGNED, 10, False),
    ],
)
def test_only_the_padding_may_differ(tmp_path, name, ends, changed, is_padding):
    a, b = saved(tmp_path / "a", name, ends), saved(tmp_path / "b", name, ends, changed)
    assert bool(compare_dumps(a, b)) == is_padding
