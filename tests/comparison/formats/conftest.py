import subprocess
import sys

import pytest

from support import save_sharded


@pytest.fixture(scope="session")
def sharded(tmp_path_factory):
    """By number of ranks, the folder in which they saved the same state in several ways."""
    folders = {ranks: tmp_path_factory.mktemp(f"ranks{ranks}_") for ranks in (2, 4)}
    for ranks, folder in folders.items():
        command = [sys.executable, save_sharded.__file__, folder, str(ranks)]
        subprocess.run(command, check=True, timeout=600)
    return folders
