"""report.html: one page that needs no other file. docs/record.md says what it shows."""
