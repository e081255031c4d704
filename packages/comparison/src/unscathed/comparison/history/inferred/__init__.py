"""Inferring the history of an unmodified job, from the records that `unscathed check` has stored.

A trial is one run of the job to its end, with the faults of one plan or with none. A position
counts the optimizer updates that were made before, since the job's very beginning.
"""
