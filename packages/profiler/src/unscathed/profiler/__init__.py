"""Stage timing inside a job. The probe loads this, so it needs only the standard library."""
