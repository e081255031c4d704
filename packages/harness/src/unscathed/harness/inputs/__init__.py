"""The files and commands that users type: job files, plan files, and the YAML of both."""
