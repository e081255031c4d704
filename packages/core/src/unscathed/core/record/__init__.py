"""The schema of what a run stores: its plan, its events and its result. docs/record.md has more."""
