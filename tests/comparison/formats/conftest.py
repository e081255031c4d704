import subprocess
import sys

import pytest

from support import save_sharded


@pytest.fixture(scope="session")
def sharded(request, tmp_path_factory):
    """By number of ranks, the folder in which they saved the same state in several ways."""
    # The fuzzer needs just one checkpoint of each kind.
    users = [item for item in request.session.items if "sharded" in item.fixturenames]
    counts = [2] if all(item.get_closest_marker("fuzz") for item in users) else [2, 4]
    folder = tmp_path_factory.mktemp("sharded")
    command = [sys.executable, save_sharded.__file__, folder, *map(str, counts)]
    subprocess.run(command, check=True, timeout=600)
    return {ranks: folder / str(ranks) for ranks in counts}
