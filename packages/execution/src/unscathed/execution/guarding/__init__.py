"""Keeping the faults of `check` inside {out}, and each run's other writes to itself.

Every call with which the job opens or changes a file waits until its warden has seen it.
"""
