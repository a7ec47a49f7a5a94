"""Comparing methods: `benchmark`, `compare` and `analyze`, on heads and on trained learners."""
