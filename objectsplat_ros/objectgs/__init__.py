"""Instance ids, names and queries."""
