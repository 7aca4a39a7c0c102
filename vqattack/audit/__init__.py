"""From a folder of clips to a robustness report."""
