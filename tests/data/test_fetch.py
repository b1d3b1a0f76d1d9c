import pytest
from mirror import archive, vectors

import vmrjax
from vmrjax._support.downloads import fetched_folder, vector_file


def test_vectors_are_fetched_once_and_presets_find_them(site, cli):
    assert cli("fetch", "glove.6B", site.flag).out.strip() == str(fetched_folder("glove.6B"))
    assert vector_file("glove.6B").read_text() == vectors()
    assert [path.name for path in fetched_folder("glove.6B").iterdir()] == ["glove.6B.300d.txt"]
    assert "here already" in cli("fetch", "glove.6B", site.flag).err
    assert site.starts == [0]


@pytest.mark.parametrize("change", ["nothing", "the file", "no ranges"])
def test_an_interrupted_download_never_passes_as_complete_and_goes_on(site, cli, change):
    site.cuts = [2**17, 0]
    assert cli("fetch", "glove.6B", site.flag).refused("glove.6B.zip", "131,072 bytes kept", "Repeat the command")
    with pytest.raises(vmrjax.UserError, match="vmrjax fetch"):
        vector_file("glove.6B")
    expected = vectors(seed=int(change == "the file"))
    if change == "the file":
        site.files["glove.6B.zip"] = archive(expected)
    site.has_ranges = change != "no ranges"
    assert cli("fetch", "glove.6B", site.flag).status == 0
    assert site.starts[-1] == (2**17 if change == "nothing" else 0)
    assert vector_file("glove.6B").read_text() == expected


def test_a_dropped_connection_is_taken_up_again(site, cli):
    site.cuts = [2**16, 2**16]
    assert cli("fetch", "glove.6B", site.flag).status == 0
    assert site.starts == [0, 2**16, 2**17]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive(vectors()).replace(b"the ", b"thy "), "CRC"),
        (b"<html>Sign in</html>", "not a zip file"),
        (archive("the 1 2\n"), "width 300"),
    ],
    ids=["damaged", "a page", "other vectors"],
)
def test_what_arrives_is_checked(site, cli, content, cause):
    site.files["glove.6B.zip"] = content
    assert cli("fetch", "glove.6B", site.flag).refused("was deleted", cause)
    assert not any(path.is_dir() for path in fetched_folder("glove.6B").parent.iterdir())


@pytest.mark.parametrize("name", ["charades_sta", "charades_cd"])
def test_fetched_annotations_are_the_presets_default(site, cli, reference, name):
    site.files = {path.name: path.read_bytes() for path in (reference / "data" / name).iterdir() if path.is_file()}
    assert cli("fetch", name, site.flag).status == 0
    assert len(
        vmrjax.prepare(vmrjax.load_config(f"{name}:predict_all"), tests_only=True).tests["test_ood1"].examples
    ) in (3720, 823)


def test_annotations_with_another_count_are_refused(site, cli, files):
    site.files = {path.name: path.read_bytes() for path in files.annotations.iterdir()}
    assert cli("fetch", "charades_cd", site.flag).refused("charades_train.json has 20 queries, not 11,071")


def test_a_missing_file_and_an_unknown_name(site, cli):
    assert cli("fetch", "glove.840B", site.flag).refused("glove.840B.300d.zip", "404")
    assert cli("fetch", "glove.6b", site.flag).refused("'glove.6B'")
