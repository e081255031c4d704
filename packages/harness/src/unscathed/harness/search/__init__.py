"""Searching for a plan of faults that a job does not survive."""
