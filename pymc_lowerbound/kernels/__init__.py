"""Each sampler's transition and its probability of leaving a point, on flat arrays."""
