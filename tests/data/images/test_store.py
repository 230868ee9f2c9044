import os

import numpy as np
import pytest
from PIL import Image

from rushlight.data.images import Form, ImageError, Pictures, open_labelled, pictures, sets, store

ROWS = np.arange(6000, dtype=np.float32).reshape(60, 100)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(store, "MAX_IN_MEMORY", 1000)
    monkeypatch.setattr(store, "_MAX_TOUCHED", 1000)
    return tmp_path / "cache"


def was_made(key):
    calls = []
    rows = store.stored(key, ROWS.shape, ROWS.dtype, lambda: calls.append(key) or np.array_split(ROWS, 7))
    assert isinstance(rows, np.memmap)
    assert np.array_equal(rows[np.array([59, 0, 7])], ROWS[[59, 0, 7]])
    assert np.array_equal(np.concatenate([*store.chunks_of(rows)]), ROWS)
    return bool(calls)


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: b"\1" + old[1:], lambda old: old + b"\0"])
def test_an_entry_is_made_once_and_again_if_damaged(cache, damage):
    assert [was_made("a"), was_made("a")] == [True, False]
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [was_made("a"), was_made("a")] == [True, False]


def test_the_cache_drops_what_was_unused_longest(cache, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_IMAGE_CACHE_GIB", str(2.5 * ROWS.nbytes / 2**30))
    assert was_made("a") and was_made("b")
    (cache / "left.pixels.0").touch()
    for entry in cache.iterdir():
        os.utime(entry, (1, 1))
    assert [was_made(key) for key in "acab"] == [False, True, False, True]
    assert len([*cache.iterdir()]) == 2


def test_a_set_beyond_the_bound_streams_and_leaves_nothing(cache, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_IMAGE_CACHE_GIB", "0")
    assert was_made("a") and was_made("a")
    assert not [*cache.iterdir()]
    monkeypatch.setenv("RUSHLIGHT_IMAGE_CACHE_GIB", "lots")
    with pytest.raises(ImageError, match="must be a number"):
        was_made("a")


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.touch()
    assert was_made("a") and was_made("a")


def test_pictures_are_decoded_once_in_order_and_again_when_one_changes(tmp_path, cache, monkeypatch):
    files, decoded, decode = [tmp_path / f"{shade}.bmp" for shade in range(70)], [], pictures.decode
    for shade, file in enumerate(files):
        Image.new("L", (5, 4), shade).save(file)
    monkeypatch.setattr(pictures, "decode", lambda file, **rest: decoded.append(file) or decode(file, **rest))
    monkeypatch.setattr(sets, "_FILES_PER_JOB", 3)

    def shades():
        return Pictures(tmp_path, files).pixels(Form(1, 4, 5, False))[np.arange(70)][:, 0, 0, 0].tolist()

    assert shades() == shades() == [*range(70)]
    assert len(decoded) == 70
    Image.new("L", (5, 4), 200).save(files[0])
    assert shades() == [200, *range(1, 70)]
    files[50].write_bytes(b"BM")
    with pytest.raises(ImageError, match=r"50\.bmp"):
        shades()
    assert [entry.suffix for entry in cache.iterdir()] == [".pixels"] * 2


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, ">f8"])
def test_arrays_of_either_layout_and_any_type_in_memory_or_not(tmp_path, count, axes, dtype):
    images = np.random.default_rng(0).integers(256, size=(count, 3, 5, 6))
    np.savez_compressed(tmp_path / "a.npz", x=images.transpose(axes).astype(dtype), y=np.arange(count))
    pixels = open_labelled(tmp_path / "a.npz")[0]["train"].pixels()
    assert isinstance(pixels, np.memmap) == (count == 40)
    assert pixels.dtype == (np.uint8 if dtype is np.uint8 else np.float32)
    assert np.array_equal(pixels, images)
