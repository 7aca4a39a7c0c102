"""Frames to files and pipes, with all that the source had."""
