"""Exact indices of how good a clustering is. Rows with a negative label are noise, and are ignored."""
