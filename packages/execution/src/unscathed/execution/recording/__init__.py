"""Storing the events of a job that declares its steps, and granting its faults."""
