"""From the differences between two runs to the one that explains the others."""
