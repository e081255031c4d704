"""Scenarios: scripted faults, and the driver that runs a job with and without them."""
