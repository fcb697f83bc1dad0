import pytest

from eventcloud.errors import StorageError
from eventcloud.peers.storage.disk import DataFolder


def test_a_folder_is_locked_against_a_second_peer(tmp_path):
    with DataFolder(tmp_path), pytest.raises(StorageError, match="in use"), DataFolder(tmp_path):
        pass
    with DataFolder(tmp_path) as again:
        assert again.names() == []


@pytest.mark.parametrize(("version", "cause"), [(99, "newer"), (1, "which no release used")])
def test_a_folder_of_an_unknown_format_is_refused_untouched(tmp_path, version, cause):
    files = {"FORMAT": f"eventcloud storage format {version}\n", "journal.sqlite": "unknown"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(StorageError, match=f"format {version}, {cause}"), DataFolder(tmp_path):
        pass
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


def test_somebody_elses_databases_are_not_taken_for_ours(tmp_path):
    (tmp_path / "draft-novel.sqlite").write_text("precious")
    with pytest.raises(StorageError, match="no FORMAT"), DataFolder(tmp_path):
        pass
