"""Putting timers into torch and Megatron. Each module is imported only if its library is."""
