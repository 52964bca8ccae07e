"""One file for each job that a command or a pipeline step runs."""
