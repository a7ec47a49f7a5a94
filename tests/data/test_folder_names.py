import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libfs.data.folder_names import UNKNOWN_FOLDER, folder_for, is_system_folder, label_for, twin_name

SYSTEM = ["#recycle", "@Recycle", "@Recently-Snapshot", "@eaDir", "__MACOSX", "lost+found", ".hidden", "$Recycle.Bin"]
DEVICES = ["aux", "CON", "nul", "com1.txt", "LPT¹", "con .a"]
PIECES = [*SYSTEM, *DEVICES, "_unknown", "%", "25", "2E", "2e", "%~2", "off", *'/\\. :*?"<>|\n\0é']


@settings(max_examples=500, database=None, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join))
def test_any_label_gets_safe_names_and_comes_back(label):
    names = folder_for(label)
    assert "/".join(map(label_for, names)) == label
    for name in names:
        assert name == name.strip(". ") != ""
        assert not set(name) & set('/\\:*?"<>|\n\0')
        assert name.partition(".")[0].rstrip().upper() not in {"AUX", "CON", "NUL", "COM1", "LPT¹"}
        assert name not in (UNKNOWN_FOLDER, *SYSTEM)
        assert label_for(twin_name(name, 2)) == label_for(name)


@pytest.mark.parametrize(
    "name", ["50%", "100%25off", "100%off", "%", "a%20b", "caf%C3%A9", "1%2F2", "5%41", "aux", "a."]
)
def test_a_persons_folder_names_are_not_decoded(name):
    assert label_for(name) == name


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("Bellis sp%2E", "Bellis sp."),
        ("%2Ehidden", ".hidden"),
        ("%5Funknown", "_unknown"),
        ("50%25", "50%"),
        ("100%25 cotton", "100% cotton"),
        ("what%3F 5%25off", "what? 5%off"),
        ("a%253Ab", "a%3Ab"),
    ],
)
def test_the_names_of_version_1_still_stand(name, label):
    assert (label_for(name), folder_for(label)) == (label, (name,))


def test_only_a_missing_label_is_unknown():
    assert [folder_for(label) for label in (None, "", 0, "a/b")] == [("_unknown",), ("_unknown",), ("0",), ("a", "b")]


def test_classes_that_resemble_system_folders_are_kept():
    assert all(map(is_system_folder, SYSTEM))
    assert not any(map(is_system_folder, ["recycle", "Recycler", "trash", "#1", "@home", "found", "_unknown"]))
