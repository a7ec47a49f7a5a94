"""Rows of features on disk in HDF5: the cache of immutable shards, and the portable feature file."""
