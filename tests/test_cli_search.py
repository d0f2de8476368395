"""`markovmesh distance`, `index` and `search`, on a folder as people have them."""

import csv
import json
import shutil
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._cli import main
from markovmesh._retrieval.fisher import FisherEncoder
from patterned import KINDS, scene
from PIL import Image

INDEX = Path("photos/markovmesh-index.npz")


def save(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for kind in KINDS:
        save(f"photos/{kind}/0.png", scene(kind, 0))
        save(f"photos/{kind}/deeper/1.JPG", scene(kind, 1, (110, 60)))
    save("photos/grey.png", scene("blobs", 2)[..., 1] * np.uint16(257))
    save("photos/.hidden/0.png", scene("blobs", 3))
    Path("photos/notes.txt").write_text("not an image")
    Path("photos/broken.jpg").write_bytes(Path("photos/blobs/deeper/1.JPG").read_bytes()[:900])

    def run(line, status=0):
        assert main([*line.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def changes(record):
    return [record["results"][0][key] for key in ("added", "updated", "dropped", "unchanged")]


def found(record):
    return [Path(result["path"]).as_posix() for result in record["results"]]


def test_index_and_search(run):
    record = run("index photos")
    assert changes(record) == [7, 0, 0, 0]
    assert [Path(each["input"]).name for each in record["skipped"]] == ["notes.txt", "broken.jpg"]
    assert "broken.jpg" in record["warnings"][0]
    record = run("search photos/checks/0.png --index photos -k 2 --sheet photos/sheet.png")
    assert found(record) == ["photos/checks/0.png", "photos/checks/deeper/1.JPG"]
    assert record["results"][0]["distance"] == 0
    sheet = mm.read_image("photos/sheet.png").astype(int)
    assert (sheet[..., 2] > sheet[..., 0] + 80).mean() > 0.15, "the checks are blue"
    assert changes(run("index photos")) == [0, 0, 0, 7], "the sheet is not indexed"


def test_a_second_run_reads_only_what_changed(run, monkeypatch):
    run("index photos")
    save("photos/new.png", scene("stripes", 7))
    save("photos/checks/0.png", scene("blobs", 8))
    Path("photos/grey.png").unlink()
    Path("photos/stripes/0.png").write_bytes(b"spoiled")
    read, encode = [], FisherEncoder.encode
    monkeypatch.setattr(
        FisherEncoder, "encode", lambda self, items: read.extend(items) or encode(self, items)
    )
    assert changes(run(f"index {Path.cwd()}/photos/../photos")) == [1, 1, 2, 4]
    assert sorted(Path(item.path).name for item in read) == [
        "0.png",
        "0.png",
        "broken.jpg",
        "new.png",
    ]
    assert run("search photos/checks/0.png -i photos")["results"][0]["distance"] == 0
    written = INDEX.stat().st_mtime_ns
    assert changes(run("index photos")) == [0, 0, 0, 6]
    assert INDEX.stat().st_mtime_ns == written
    assert changes(run("index photos --rebuild")) == [6, 0, 0, 0]


@pytest.mark.parametrize(
    "where", ["markovmesh._retrieval.fisher.FisherEncoder.codes", "numpy.savez"]
)
def test_an_interrupted_run_leaves_the_old_index(run, monkeypatch, where):
    run("index photos")
    save("photos/new.png", scene("stripes", 7))
    before, names = INDEX.read_bytes(), set(Path("photos").iterdir())

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(where, interrupt)
    assert main(["index", "photos", "--rebuild"]) == 130
    assert (INDEX.read_bytes(), set(Path("photos").iterdir())) == (before, names)


def test_the_index_moves_with_its_folder(run):
    run("index photos")
    shutil.copytree("photos", "copy")
    assert found(run("search photos/grey.png -i copy -k 1")) == ["copy/grey.png"]
    assert changes(run("index copy")) == [0, 0, 0, 7]


def test_one_index_holds_several_folders(run):
    run("index photos/blobs -o all.npz")
    assert changes(run("index photos/checks -o all.npz")) == [2, 0, 0, 2]
    Path("photos/blobs/0.png").unlink()
    record = run("search photos/grey.png -i all.npz --sheet sheet.jpg")
    assert len(record["results"]) == 4 and "gap" in record["warnings"][0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index photos -o photos/grey.png --rebuild", "not a markovmesh model"),
        ("index photos --features jpeg", "give --rebuild"),
        ("index empty", "holds no images"),
        ("search photos/grey.png", "there is no index"),
        ("search photos/broken.jpg -i photos", "broken.jpg"),
        ("search photos/grey.png -i photos --sheet photos/blobs/0.png --overwrite", "the input"),
        ("distance photos/grey.png photos/blobs/0.png --table photos/grey.png", "the input"),
        ("distance photos/grey.png photos/markovmesh-index.npz", "ImageIndex"),
    ],
)
def test_refusals_change_nothing(run, line, message):
    run("index photos")
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert message in run(line, status=1)["errors"][0]["message"]
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_distance_of_a_pair(run, capsys):
    a, b = "photos/blobs/0.png", "photos/checks/deeper/1.JPG"
    assert main(["distance", a, b]) == 0
    assert float(capsys.readouterr().out) == pytest.approx(mm.distance(a, b), rel=1e-5)
    expected = mm.distance(a, b, features="pixels", n_states=3, symmetric=False)
    record = run(f"distance {a} {b} --features pixels -n 3 --asymmetric")
    assert record["results"][0]["distance"] == expected
    mm.MeshHMM(2).fit(a).save("model.npz")
    assert run(f"distance model.npz {a}")["results"][0]["distance"] == 0


def test_distances_of_many_leave_out_a_broken_file(run):
    record = run("distance photos photos/blobs photos/checks --table pairs.csv", status=1)
    assert ["broken.jpg" in error["message"] for error in record["errors"]] == [True]
    with Path("pairs.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 3
    assert float(rows[2]["distance"]) == mm.distance(rows[2]["a"], rows[2]["b"])
