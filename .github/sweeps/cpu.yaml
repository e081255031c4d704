# These need no runner of your own. Dispatch them with the device cpu.
cpu-short:
  runner: ubuntu-latest
  scenarios: [no_failure, with_failure]
  modes: [dp2]

cpu-soak:
  runner: ubuntu-latest
  scenarios: [random]
  modes: [dp2, dp4_cp2]
  seeds: [0, 1]
  scheduled-only: true
