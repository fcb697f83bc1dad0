import pytest

from eventcloud.errors import StorageError
from eventcloud.peers.storage.disk import DataFolder


def test_a_folder_is_locked_against_a_second_peer(tmp_path):
    with DataFolder(tmp_path), pytest.raises(StorageError, match="in use"), DataFolder(tmp_path):
        pass
    with DataFolder(tmp_path) as again:
        assert again.names() == []


def test_a_folder_of_a_newer_format_is_refused_untouched(tmp_path):
    files = {"FORMAT": "eventcloud storage format 99\n", "journal.sqlite": "from the future"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(StorageError, match="format 99, newer"), DataFolder(tmp_path):
        pass
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


def test_somebody_elses_databases_are_not_taken_for_ours(tmp_path):
    (tmp_path / "draft-novel.sqlite").write_text("precious")
    with pytest.raises(StorageError, match="no FORMAT"), DataFolder(tmp_path):
        pass
