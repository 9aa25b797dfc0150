"""One repair strategy a file, the trial that evaluates them, and their order."""
