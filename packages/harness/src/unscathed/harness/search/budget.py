"""The limits that `check` and `explore` take."""

import math

from unscathed.core.errors import UsageError


def require_sound_budget(budget: float | None, plans: int | None) -> None:
    if budget is not None and not 0 < budget < math.inf:
        raise UsageError(f"The budget is {budget}. Give a number of seconds above 0.")
    if plans is not None and plans < 1:
        raise UsageError(f"The number of plans is {plans}. Give 1 or more.")
