"""Random generators from the seeds that users pass."""

import copy
from typing import Any

import numpy as np
from numpy.random import BitGenerator, Generator, RandomState, SeedSequence

_STREAM_LABEL = 0x10B
"""Keeps our random numbers apart from those that the sampler derives from the same seed."""


def consume_seed(seed: Any) -> Any:
    """Advance a stateful `seed` and return an integer from it. Return any other `seed` as it is."""
    if isinstance(seed, Generator | BitGenerator | RandomState):
        return int(np.random.default_rng(seed).integers(2**63))
    return seed


def derive_generator(seed: Any) -> Generator:
    """Return a generator that depends on the state of `seed`, and leave that state unchanged."""
    entropy = seed.generate_state(4) if isinstance(seed, SeedSequence) else consume_seed(copy.deepcopy(seed))
    try:
        return np.random.default_rng(None if seed is None else [*np.ravel(entropy).tolist(), _STREAM_LABEL])
    except TypeError, ValueError:
        raise ValueError(
            f"`random_seed` must be a non-negative integer, a Generator, a BitGenerator or a SeedSequence, "
            f"and is {seed!r}."
        ) from None
