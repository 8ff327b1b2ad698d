"""The passes over the rows that algorithms are built from. They take and return host arrays."""
