"""The reference fault-tolerant trainer on megatron-core. Run it as `python -m unscathed.trainer`.

Its command's process supervises and imports no torch; ranks and engines start in `entry/`.
"""
