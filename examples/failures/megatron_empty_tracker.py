"""Megatron exits with 0 if it died while it overwrote its tracker. This needs no GPU."""

import sys
import tempfile
from pathlib import Path

from megatron.training.checkpointing import get_checkpoint_tracker_filename, read_metadata

with tempfile.TemporaryDirectory() as folder:
    tracker = get_checkpoint_tracker_filename(folder)
    Path(tracker).write_text("2")
    # `save_checkpoint` opens it so, and then writes the new number. Suppose that it dies between.
    open(tracker, "w").close()
    try:
        read_metadata(tracker)
    except SystemExit as end:
        print(f"Shown: the restart exits with code {end.code or 0}, and trains nothing.")
    else:
        sys.exit("Not shown.")
