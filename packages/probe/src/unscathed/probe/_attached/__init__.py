"""Observing and striking a job that has not been modified, for `unscathed check`.

`boot.py` runs at the start of each of the job's Python processes and calls `attach`. The hooks that
it installs do nothing in a process that is not one of a job that is being checked.
"""
