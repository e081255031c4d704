"""Keeping a job's variables in a run with no fault, and putting them right in a resumed one."""
