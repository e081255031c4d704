"""What is recorded besides, of a job that may be restarted on another number of ranks."""
