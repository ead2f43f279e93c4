"""The example examples/char_gpt.py."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import tensorlite as tl

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "char_gpt.py"))
TEXT = "the café is shut.\n" * 8


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(content, *options):
        (tmp_path / "text.txt").write_bytes(content)
        monkeypatch.setattr(sys, "argv", ["char_gpt.py", str(tmp_path / "text.txt"), *options])
        with tl.backend("numpy"):
            EXAMPLE["main"]()
        return capsys.readouterr().out

    for name, value in {"CONTEXT": 16, "WIDTH": 32, "LAYERS": 1}.items():
        monkeypatch.setitem(EXAMPLE["main"].__globals__, name, value)
    return run


def test_it_learns_the_text(run):
    output = run(TEXT.encode(), "--steps", "300", "--prompt", "the c", "--length", "12", "--seed", "1")
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < 0.15 < 2 < first and output.endswith("the café is shut.\n")


def test_text_as_editors_save_it(run):
    options = "--steps", "1", "--length", "9"
    clean = run(TEXT.encode(), *options)
    assert run(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), *options) == clean
    assert run(TEXT.replace("é", "e\u0301").encode(), *options) == clean
    assert run(TEXT.encode("utf-16"), "--encoding", "utf-16", *options) == clean


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (TEXT.encode("cp1252"), (), "--encoding"),
        (("plain " * 9).encode("utf-16-le"), (), "--encoding"),
        (b"short", (), "5 characters"),
        (TEXT.encode(), ("--prompt", "zed"), "'dz'"),
    ],
)
def test_bad_input_names_its_cause(run, capsys, content, options, words):
    with pytest.raises(SystemExit):
        run(content, *options)
    assert words in capsys.readouterr().err.splitlines()[-1]
