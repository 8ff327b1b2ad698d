"""Validation, and rows resident on a backend."""
