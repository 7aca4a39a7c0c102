"""Files and pipes to frames with times."""
