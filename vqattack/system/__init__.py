"""Files, threads, signals and torch's global state: nothing here knows of video."""
