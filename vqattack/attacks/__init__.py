"""Losses, the budget, optimisers and windows. Tensors in, tensors out; no files, no printing."""
