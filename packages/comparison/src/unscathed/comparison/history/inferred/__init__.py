"""Judging the runs of an unmodified job, as `unscathed check` has stored them.

A trial is one run of the job to its end, with the faults of one plan or with none. A process is one
process in it. A position counts the optimizer updates that were made before.
"""
