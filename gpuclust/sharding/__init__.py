"""Rows that are not all in one device's memory.

`ShardedBackend` is a backend like any other, so no algorithm knows of it. Its arrays are on the host. It cuts
each call into *tasks* on *spans* of the rows, has a *schedule* run them on a real backend, here or on Dask's
workers, and merges the results. A task is a pure function of its rows and arguments. What a span keeps between
passes is only a cache, so losing it, or cutting the spans differently, cannot change an answer.
"""
