"""Attacks that follow gradients: IC2VQA, the directed attacks and the white box."""
