"""The variables by which a process learns that it is being checked.

They stand apart from `probe_config`, whose imports would slow every start of the job.
"""

import os

CONFIG_VARIABLE = "UNSCATHED_PROBE_CONFIG"
CELL_VARIABLE = "UNSCATHED_CELL"
EMULATION_VARIABLE = "UNSCATHED_EMULATE_CUDA"

# On a node: its number, how far its clock is behind the harness's, and a name for its machine if
# that is not the harness's.
NODE_VARIABLE = "UNSCATHED_NODE"
CLOCK_VARIABLE = "UNSCATHED_CLOCK_OFFSET"
MACHINE_VARIABLE = "UNSCATHED_MACHINE"


def this_node() -> int:
    return int(os.environ.get(NODE_VARIABLE, 0))
