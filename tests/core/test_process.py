"""How the core behaves as a guest in a process: imports, the GIL, fork and the environment."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import unscathed.core
from support.core_tensors import THREADED_BYTES
from unscathed.core import UsageError, _native, diff, digest

DIGEST_BOTH_WAYS = """
    import ctypes
    from unscathed.core import TensorView, UsageError, _native, digest
    from unscathed.core.cabi import digest_memory

    data = ctypes.create_string_buffer(bytes(range(256)) * 20, 5120)
    for call in (
        lambda: digest(TensorView(data, "uint8", (5120,))),
        lambda: digest_memory(ctypes.addressof(data), "uint8", (5120,)),
        _native.active_path,
    ):
        try:
            print(call())
        except UsageError as error:
            print(error)
"""


def run_python(source, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def output_of(source, **environment):
    finished = run_python(source, **environment)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


def test_what_the_probe_imports_needs_only_the_standard_library():
    loaded = output_of("""
        import sys
        before = set(sys.modules)
        import unscathed.core.cabi, unscathed.core.dtypes
        unscathed.core.cabi.digest_memory(0, "bool", (0,))
        print(*set(sys.modules) - before, sep="\\n")
    """)
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"unscathed"}
    assert "unscathed.core._native" not in loaded


def test_a_digest_of_a_buffer_imports_neither_numpy_nor_torch():
    source = DIGEST_BOTH_WAYS + "    import sys; print({'numpy', 'torch'} & set(sys.modules))"
    assert output_of(source)[-1] == "set()"


def test_the_lazy_names_are_all_there():
    assert set(unscathed.core.__all__) <= set(dir(unscathed.core))
    assert all(callable(getattr(unscathed.core, name)) for name in unscathed.core.__all__)
    assert not hasattr(unscathed.core, "absent")


@pytest.mark.parametrize("path", _native.supported_paths())
def test_the_environment_forces_a_path(path):
    expected = digest(np.tile(np.arange(256, dtype=np.uint8), 20))
    assert output_of(DIGEST_BOTH_WAYS, UNSCATHED_SIMD=path) == [expected, expected, path]


def test_the_fastest_path_is_the_default():
    assert output_of(DIGEST_BOTH_WAYS, UNSCATHED_SIMD="")[-1] == _native.supported_paths()[0]


def test_an_unknown_path_in_the_environment_is_an_error():
    choices = ", ".join(_native.supported_paths())
    message = f"UNSCATHED_SIMD='sse9' is not a SIMD path. Use one of: {choices}."
    assert output_of(DIGEST_BOTH_WAYS, UNSCATHED_SIMD="sse9") == [message] * 3


def test_forcing_a_path_takes_effect_and_a_bad_name_changes_nothing(simd_path):
    for name in {"avx512", "avx2", "sse9"} - set(_native.supported_paths()):
        with pytest.raises(UsageError, match=f"'{name}' is not .* Use one of"):
            _native.force_path(name)
    assert _native.active_path() == simd_path


def test_every_path_that_the_cpu_lists_is_offered():
    info = Path("/proc/cpuinfo")
    if not info.exists():
        pytest.skip("the CPU's features are not listed")
    flags = set(info.read_text().split())
    needs = {
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
        "avx2": {"avx2", "fma", "f16c"},
        "neon": {"asimd"},
        "portable": set(),
    }
    assert _native.supported_paths() == [path for path in needs if needs[path] <= flags]


def test_threads_work_in_a_child_forked_after_their_use():
    assert output_of(f"""
        import os
        from unscathed.core import TensorView, diff, digest

        x = TensorView(os.urandom({THREADED_BYTES}), "int8", ({THREADED_BYTES},))
        before = digest(x, threads=3)
        if os.fork() == 0:
            print(digest(x, threads=3) == before, diff(x, x, threads=3).identical, flush=True)
            os._exit(0)
        os.wait()
    """) == ["True True"]


@pytest.mark.parametrize("call", [digest, lambda x: diff(x, x)], ids=["digest", "diff"])
def test_other_python_threads_run_meanwhile(call):
    x = np.ones(THREADED_BYTES, np.uint8)
    call(x)
    may_run, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (may_run.wait(), ran.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, the GIL changes hands only when it is released.
    try:
        other.start()
        may_run.set()
        for _ in range(5000):
            call(x)
            if ran.is_set():
                break
        ran_meanwhile = ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_meanwhile


def test_concurrent_calls_do_not_disturb_each_other():
    arrays = [np.random.default_rng(seed).random(THREADED_BYTES // 8) for seed in range(4)]

    def measure(x):
        return digest(x), diff(arrays[0], x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(measure, arrays * 3)) == list(map(measure, arrays)) * 3


@pytest.mark.skipif(
    "libasan" not in os.environ.get("LD_PRELOAD", ""), reason="not under AddressSanitizer"
)
@pytest.mark.parametrize(
    "overrun",
    [
        "cabi.digest_memory(address, 'uint8', (4097,))",
        "_native.digest(_native.view_of_address(address, 4097, 'uint8', (4097,), None, 0), 1)",
    ],
    ids=["cabi", "native"],
)
def test_a_sanitised_run_would_catch_an_overrun(overrun):
    assert _native.SANITIZED, f"{_native.__file__} was built without UNSCATHED_SANITIZE"
    assert b"__ubsan_handle_" in Path(_native.__file__).read_bytes()
    finished = run_python(f"""
        import ctypes
        from unscathed.core import _native, cabi

        data = ctypes.create_string_buffer(4096)
        address = ctypes.addressof(data)
        {overrun}
    """)
    assert "ERROR: AddressSanitizer" in finished.stderr
    assert "absorb" in finished.stderr
