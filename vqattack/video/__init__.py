"""Files and pipes to planes with timestamps, and back. The only package that imports PyAV."""
