"""Trees of clusters, merged from below or split from above.

An *engine* is the order in which merges are found: `chain` for the reducible linkages, and `greedy` for
centroid and medoid linkage. A *space* tells an engine a cluster's nearest, and carries out a merge: `matrix`
holds every distance, and `lists` and `centroids` hold none. `linkages` chooses among them.
"""
