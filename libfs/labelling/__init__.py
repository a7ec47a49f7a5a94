"""A practitioner's work with a fitted model: saving and sorting its answers, evaluation, review and suggestions."""
