"""The user's own folder for what must outlive a run, and must stay out of its evidence."""

import os


def state_folder() -> str:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    os.makedirs(folder := os.path.join(base, "unscathed"), mode=0o700, exist_ok=True)
    return folder
