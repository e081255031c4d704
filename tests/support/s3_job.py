"""A job that saves to S3 with torch.distributed.checkpoint and s3fs, and a tracker with boto3.

python s3_job.py s3://BUCKET [NAME...]
"""

import sys

import boto3
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter

url, *planted = sys.argv[1:]
bucket, has, s3 = url.removeprefix("s3://"), planted.__contains__, boto3.client("s3")
torch.manual_seed(0)
model = torch.nn.Linear(32, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
# Enough for an upload in parts, each of which must have 5 MiB.
state = {"model": model.state_dict(), "ballast": torch.zeros(3 << 20 if has("large") else 1)}


def save(step):
    if has("tracker_first"):
        s3.put_object(Bucket=bucket, Key="latest", Body=str(step))
    writer = FsspecWriter(f"{url}/step-{step}", sync_files=False, default_block_size=5 << 20)
    dcp.save(state, storage_writer=writer, no_dist=True)
    if not has("tracker_first"):
        s3.put_object(Bucket=bucket, Key="latest", Body=str(step))


no_tracker = Exception if has("starts_anew_on_error") else s3.exceptions.NoSuchKey
try:
    first = int(s3.get_object(Bucket=bucket, Key="latest")["Body"].read())
except no_tracker as error:
    print("met", repr(error))
    first = 0
if first:
    dcp.load(state, storage_reader=FsspecReader(f"{url}/step-{first}"), no_dist=True)
for step in range(first + 1, 6):
    optimizer.zero_grad()
    batch = torch.randn(4, 32, generator=torch.Generator().manual_seed(step))
    model(batch).square().mean().backward()
    optimizer.step()
    if step % 2 == 0:
        save(step)
