import signal
import subprocess

import psutil
import pytest

from support.jobs import eventually, python
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.faults import Fault
from unscathed.faults.injectors.protocol import INJECTORS

SCRIPT = """
    import atexit, os, sys, threading
    from unscathed.faults import Fault
    from unscathed.faults.injectors import INJECTORS
    atexit.register(print, "cleaned up")
    threading.Thread(target=lambda: os.write(1, os.read(0, 99)), daemon=True).start()
    print("striking", flush=True)
    INJECTORS[sys.argv[1]](print).strike(Fault(sys.argv[1], step=0))
"""


@pytest.fixture
def struck(family):
    def start(kind):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(python(SCRIPT, kind), text=True, env=family.env, **pipes)
        assert process.stdout.readline() == "striking\n"
        return process

    return start


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("kill", -signal.SIGKILL),
        ("exit", 1),
        ("segfault", -signal.SIGSEGV),
        ("preempt", -signal.SIGTERM),
    ],
)
def test_a_strike_ends_the_process_with_no_clean_up(struck, kind, code):
    with struck(kind) as process:
        assert (process.wait(), process.stdout.read(), process.stderr.read()) == (code, "", "")


@pytest.mark.parametrize("kind", ["exception", "collective_error"])
def test_an_error_can_be_caught_as_torch_s_are(kind):
    with pytest.raises(RuntimeError, match="planned fault"):
        INJECTORS[kind](print).strike(Fault(kind, step=0))


def test_a_stopped_process_can_go_on(struck):
    with struck("stop") as process:
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.readline() == "cleaned up\n"
        process.kill()


def test_other_threads_outlive_a_hang(struck):
    with struck("hang") as process:
        print("still here", file=process.stdin, flush=True)
        assert process.stdout.readline() == "still here\n"
        assert process.poll() is None
        process.kill()


def test_a_deadlock_keeps_the_gil():
    # The watchdog of faulthandler needs no GIL, and the other thread does.
    script = """
        import faulthandler, sys, threading
        from unscathed.faults import Fault
        from unscathed.faults.injectors import INJECTORS
        sys.setswitchinterval(1000)
        struck = threading.Event()
        threading.Thread(target=lambda: (struck.wait(), print("ran", flush=True))).start()
        faulthandler.dump_traceback_later(0.5, exit=True)
        struck.set()
        INJECTORS["deadlock"](print).strike(Fault("deadlock", step=0))
    """
    process = subprocess.run(python(script), capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (1, "")


def test_every_kind_has_an_injector():
    # The guard strikes the others.
    assert set(INJECTORS) == {
        name
        for name, kind in FAULT_KINDS.items()
        if not kind.is_for_check_alone or kind.victim not in ("storage", "files")
    }
