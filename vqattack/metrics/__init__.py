"""Video quality metrics behind one streaming interface."""
