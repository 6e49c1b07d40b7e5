import warnings

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from surefoot.core.processes.cache_repair import keep_cache_whole


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "surefoot" / "jax-0"
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(folder))
    flags = {"jax_compilation_cache_dir": str(folder)}
    flags |= {"jax_persistent_cache_min_compile_time_secs": 0}
    flags |= {"jax_compilation_cache_max_size": 2**30}  # JAX then keeps each entry's time.
    before = {name: jax.config.values[name] for name in flags}

    def use(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    use(flags)
    yield folder
    use(before)


def compile_afresh(factor):
    assert np.asarray(jax.jit(lambda x: factor * x)(np.float32(1))) == factor


@pytest.mark.parametrize("damage", ["no time", "cut short", "no time, while running"])
def test_the_cache_heals_after_a_kill(damage, cache):
    compile_afresh(2)
    [entry], [time] = cache.glob("*-cache"), cache.glob("*-atime")
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        if "running" in damage:
            keep_cache_whole()
        entry.write_bytes(entry.read_bytes()[:9])
        if "no time" in damage:
            time.unlink()
        if "running" in damage:
            compile_afresh(5)  # Its write fails, and that repairs the cache.
        else:
            keep_cache_whole()
        compile_afresh(2)
        compile_afresh(3)
        warnings.warn("another matter", stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["another matter"]
    assert entry.stat().st_size > 9
    assert len(list(cache.glob("*-cache"))) == len(list(cache.glob("*-atime"))) == 2


def test_a_folder_of_the_users_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    (tmp_path / "theirs-cache").touch()
    keep_cache_whole()
    assert (tmp_path / "theirs-cache").exists()
