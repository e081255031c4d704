"""report.html: one page that needs no other file. docs/report.md says what it shows."""
