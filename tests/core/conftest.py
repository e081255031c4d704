import pytest

from unscathed.core import _native


@pytest.fixture(params=["avx512", "avx2", "neon", "portable"])
def simd_path(request):
    """Run the test once on each SIMD path."""
    if request.param not in _native.supported_paths():
        pytest.skip(f"this CPU lacks {request.param}")
    before = _native.active_path()
    _native.force_path(request.param)
    yield request.param
    _native.force_path(before)
