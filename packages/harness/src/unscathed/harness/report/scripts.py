"""The page's scripts and data, and the policy that lets nothing else run or load."""

import base64
import hashlib
import importlib.util
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.harness.report.charts import Json

# Every run pays for compressing the library. Level 6 saves 0.3 MB, in three times the time.
_FAST = 1
# plotly.js styles its elements inline, and draws a heat map as an image.
_POLICY = (
    "default-src 'none'; script-src {}; style-src 'unsafe-inline'; img-src data: blob:; "
    "base-uri 'none'; form-action 'none'"
)


@dataclass(frozen=True)
class Scripts:
    policy: str
    loader: str = ""
    # Deflated and in base 64, in which no user's text can end the element.
    library: str = ""
    figures: str = ""


def scripts_for(figures: Sequence[Json]) -> Scripts:
    if not figures:
        return Scripts(_POLICY.format("'none'"))
    loader, library = Path(__file__).with_name("draw.js").read_text("utf-8"), _plotly_js()
    policy = _POLICY.format(f"{_source(loader.encode())} {_source(library)}")
    return Scripts(policy, loader, _packed(library, _FAST), _packed(_json(figures).encode(), 6))


def _plotly_js() -> bytes:
    """The source of plotly.js, found without importing the Python package."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UsageError("The charts need the package plotly. Run: pip install plotly")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def _json(figures: Sequence[Json]) -> str:
    try:
        return json.dumps(figures, separators=(",", ":"), allow_nan=False)
    except ValueError:
        # A record may hold times that JSON cannot.
        return _json(json.loads(json.dumps(figures), parse_constant=lambda name: None))


def _source(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


def _packed(data: bytes, level: int) -> str:
    return base64.b64encode(zlib.compress(data, level)).decode()
