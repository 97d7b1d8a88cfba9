import pytest

from kassay.cli import app
from kassay.errors import UsageError


def new(*words):
    app(["new", *map(str, words)], standalone_mode=False)


def test_it_writes_a_starter_and_says_what_to_do_next(tmp_path, capsys):
    new("softmax", path := tmp_path / "新 folder" / "my op.py")
    assert "CONTRACT = contracts.softmax()" in path.read_text(encoding="utf-8")
    assert f"kassay check '{path}'" in capsys.readouterr().out


def test_it_never_overwrites(tmp_path):
    (mine := tmp_path / "mine.py").write_text("mine")
    (link := tmp_path / "link.py").symlink_to(tmp_path / "nowhere.py")
    for path in (mine, link, tmp_path):
        with pytest.raises(UsageError, match="already exists"):
            new("softmax", path)
    assert mine.read_text() == "mine" and not (tmp_path / "nowhere.py").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "--list"),
        (("softmax",), "a contract and a file"),
        (("attn_", "a.py"), "no contract"),
        (("../specification", "a.py"), "no contract"),
    ],
)
def test_a_bad_command_line_writes_nothing(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        new(*words)
    assert not list(tmp_path.iterdir())
