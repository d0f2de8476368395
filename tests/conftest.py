"""Fixtures for the tests of kernels, and of files that need an extra."""

import pytest
from markovmesh import _native


@pytest.fixture(params=_native.instruction_sets())
def each_instruction_set(request):
    _native.use_instruction_set(request.param)
    yield
    _native.use_instruction_set(_native.instruction_sets()[-1])


@pytest.fixture
def rasterio():
    return pytest.importorskip("rasterio")


@pytest.fixture
def nibabel():
    return pytest.importorskip("nibabel")


@pytest.fixture
def scene(rasterio, tmp_path):
    def write(bands, name="Scène 1.TIF", *, west=500_000, valid=None, **options):
        count, height, width = bands.shape
        place = {"crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, west, 0, -20, 4e6)}
        profile = {"driver": "GTiff", "photometric": "minisblack", **place, **options}
        size = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
        with rasterio.open(tmp_path / name, "w", **size, **profile) as dataset:
            dataset.write(bands)
            if valid is not None:
                dataset.write_mask(valid)
        return tmp_path / name

    return write


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
