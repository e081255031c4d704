"""`unscathed check`: searching for a fault that an unmodified job does not survive."""
