"""A practitioner's work around a model: combining labels, predictions, evaluation, review and the next labels."""
