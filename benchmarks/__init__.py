"""Measurements behind the figures in the docs. None of them is a test."""
