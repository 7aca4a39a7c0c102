"""Training a one-pass filter on the objective of any gradient attack."""
