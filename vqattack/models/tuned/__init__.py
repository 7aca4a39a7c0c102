"""Networks rebuilt from layers that are fast for input gradients."""
