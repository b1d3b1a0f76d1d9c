"""Fast forms of plain mathematics."""
