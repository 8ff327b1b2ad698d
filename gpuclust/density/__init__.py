"""Clusters that follow the density of the rows, and the removal of near-duplicates."""
