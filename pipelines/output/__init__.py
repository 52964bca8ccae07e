"""What jobs write for people: tables, reports and score files."""
