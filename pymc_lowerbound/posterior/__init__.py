"""Where the posterior's mass lies, whatever the user's sampler saw of it."""
