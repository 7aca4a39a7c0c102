"""What a run is asked to do, and what identifies it."""
