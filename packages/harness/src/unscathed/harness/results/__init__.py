"""Run folders, and a result as text and as JUnit."""
