"""Training and meta-training on base classes, and the learners that come of it."""
