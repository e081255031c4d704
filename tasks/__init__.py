"""What noxfile.py runs. It needs only the standard library, since it makes the environments."""
