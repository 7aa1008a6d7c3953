import sys

import pytest

from toolrig.common.imports import ImportFailed, import_object


@pytest.mark.parametrize(
    ("reference", "told"),
    [
        ("broken_at_import:app", r"KeyError: 'k' \(.*broken_at_import.py, line 2\)"),
        ("absent.py:app", "There is no file 'absent.py'"),
        ("json.py:loads", "Another module is already named 'json'. Rename json.py"),
    ],
)
def test_a_failed_import_names_its_cause(reference, told, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "broken_at_import.py").write_text("settings = {}\nsettings['k']\n")
    (tmp_path / "json.py").write_text("loads = 1\n")
    with pytest.raises(ImportFailed, match=told):
        import_object(reference, tmp_path)
