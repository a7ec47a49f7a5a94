"""Encoders that run a network as its own library wrote it: any timm model, any transformers model, or a user's."""
