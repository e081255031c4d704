"""The variables by which a process learns that it is being checked.

They stand apart from `probe_config`, whose imports would slow every start of the job.
"""

CONFIG_VARIABLE = "UNSCATHED_PROBE_CONFIG"
CELL_VARIABLE = "UNSCATHED_CELL"
EMULATION_VARIABLE = "UNSCATHED_EMULATE_CUDA"
