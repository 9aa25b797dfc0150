"""The theorems, as pure functions."""
