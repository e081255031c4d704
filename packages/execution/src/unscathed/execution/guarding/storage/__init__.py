"""What a job does to its storage, seen from its system calls, and the faults that strike it there.

`watcher.py` turns each call into a change of one process. It offers that change to the injector of
the fault that waits, or in a recording run to the crash states.
"""
