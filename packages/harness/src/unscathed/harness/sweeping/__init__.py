"""Sweeps: planning many runs for many runners, running them, and counting what came back."""
