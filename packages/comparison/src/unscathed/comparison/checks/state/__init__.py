"""`state`: at every step, each part of the state equals the baseline's."""

from unscathed.comparison.checks.protocol import Check, skipped_if_lossy
from unscathed.comparison.checks.state.declared import state
from unscathed.comparison.checks.state.inferred import inferred_state

CHECK = Check("state", 40, state, inferred_state, why_skipped=skipped_if_lossy)
