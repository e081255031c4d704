"""What the ranks of the backends' contract run."""

import os
import signal

IMPORTED_BY = os.getpid()


def report(argument):
    print(argument["text"], IMPORTED_BY, os.getpid(), flush=True)
    if argument.get("wait"):
        signal.pause()


def fail(argument):
    raise ValueError("no luck")


def record_and_die(argument):
    from unscathed import probe

    probe.begin_step(0)
    probe.metric("last words", 1)
    probe.flush()
    print("about to die", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
