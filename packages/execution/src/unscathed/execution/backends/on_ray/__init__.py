"""The backend `ray`. Only its driver, a process of its own, imports Ray."""
