"""Planning many jobs, running them on workers, and remembering which are done."""
