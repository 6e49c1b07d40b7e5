from surefoot.native.lowering import object_cache
from surefoot.native.lowering.object_cache import cached


def test_code_is_made_once_for_a_key_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    assert [cached("a", lambda n=n: bytes([n])) for n in (1, 2)] == [b"\1", b"\1"]
    (file,) = (tmp_path / "native").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert [cached("a", lambda n=n: bytes([n])) for n in (3, 4)] == [b"\3", b"\3"]
    monkeypatch.setattr(object_cache, "_MOST_FILES", 1)
    assert cached("b", lambda: b"other") == b"other"
    assert len(list((tmp_path / "native").iterdir())) == 1


def test_without_a_cache_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.chdir(tmp_path)
    assert [cached("a", lambda n=n: bytes([n])) for n in (1, 2)] == [b"\1", b"\2"]
    assert not list(tmp_path.iterdir())
