dense-short:
  runner: h100
  scenarios: [no_failure, with_failure, deterministic]
  modes: [dp2, dp2_cp2_pp2]
  backends: [local, ray]
  precisions: [fp32, bf16]

moe-short:
  runner: h200
  scenarios: [with_failure, deterministic]
  modes: [dp2_cp2_tp2_ep2]
  backends: [local, ray]
  precisions: [bf16]

rollouts:
  runner: h200
  scenarios: [engine_failure]
  modes: [dp2_cp2_real_rollout, dp2_cp2_real_rollout_dense]

soak:
  runner: h200
  scenarios: [random]
  modes: [dp4_cp2, dp2_cp2_tp2_ep2]
  seeds: [0, 1, 2]
  scheduled-only: true
