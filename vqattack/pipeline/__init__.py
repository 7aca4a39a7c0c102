"""One video, or some tensors, through an attack; and training one-pass filters."""
