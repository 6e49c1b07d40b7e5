"""Every random stream of a run is a function of its seed and a purpose."""

import hashlib


def derive_seed(seed: int, *purpose: int | str) -> int:
    """A 31-bit seed, which every simulator accepts, independent of those for other purposes."""
    word, _ = derive_words(seed, *purpose)
    return word >> 1


def derive_words(seed: int, *purpose: int | str) -> tuple[int, int]:
    """Two 32-bit words: the data of a JAX key."""
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:4], "little"), int.from_bytes(digest[4:8], "little")
