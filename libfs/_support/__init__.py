"""Helpers with nothing of few-shot learning in them."""
