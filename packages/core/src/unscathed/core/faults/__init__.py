"""What a fault is: the table of kinds, `Fault`, and its spelling. Standard library only."""
