"""The manual's commands, examples and links, tried as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import typer

from kassay.cli import app
from kassay.operators.operator_file import load_operator_file

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/**/*.md")])
TEXTS = {page: page.read_text("utf-8").replace("\\\n", " ") for page in PAGES}
COMMAND = re.compile(r"^(?: {4})?(?:\$ )?(?:python3 bootstrap\.py |\w+=\w+ )?kassay ([a-z][^`\n]*)$", re.M)
TRANSCRIPT = re.compile(r"^ {4}\$ (?:python3 bootstrap\.py )?kassay (.*)\n((?: {4}(?!\$).*\n)+)", re.M)
FILE_IN_PAGE = re.compile(r"```python\n# (\w+\.py)\n(.*?)```", re.S)
TIMES = re.compile(r" +[\d.]+ [µm]s.*")


def commands_in(text):
    blocks = re.findall(r"^```\w*\n.*?^```|^ {4}[^\n]*", text, re.M | re.S)
    return [shlex.split(line, comments=True) for block in blocks for line in COMMAND.findall(block)]


def named(pairs):
    return [pytest.param(*pair, id=f"{pair[0].stem}: {pair[1]}"[:90]) for pair in pairs]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_has_the_options_that_the_manual_gives_it(page):
    commands = typer.main.get_command(app).commands
    for name, *words in commands_in(TEXTS[page]):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert name == "exec" or {word for word in words if word.startswith("--")} <= known, (name, words)


def test_every_option_is_in_the_manual():
    everything = "\n".join(TEXTS.values())
    options = (
        (name, option)
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        for option in parameter.opts
    )
    assert [(name, option) for name, option in options if option.startswith("--") and option not in everything] == []


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples" / "softmax.py", tmp_path / "op.py")
    return tmp_path


def run(words, folder):
    environment = {name: value for name, value in os.environ.items() if name != "GITHUB_ACTIONS"}
    command = [sys.executable, "-m", "kassay", *words]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def distinct_transcripts():
    found = {match: page for page in PAGES for match in TRANSCRIPT.findall(TEXTS[page])}
    return named((page, *match) for match, page in found.items())


@pytest.mark.parametrize(("page", "command", "shown"), distinct_transcripts())
def test_a_transcript_is_what_the_command_prints(folder, page, command, shown):
    for name, source in FILE_IN_PAGE.findall(TEXTS[page]):
        (folder / name).write_text(source, "utf-8")
    done = run(shlex.split(command), folder)
    printed = " ".join((done.stdout + done.stderr).split())
    # How far the search for an edit gets depends on the machine, and so may the order of the suspects.
    for line in shown.split("    This edit")[0].splitlines():
        for part in TIMES.sub("", re.sub(r"^ *\d>", "", line)).split("…"):
            assert " ".join(part.split()) in printed


@pytest.mark.parametrize("name", ["reports", "cases", "contracts"])
def test_the_commands_that_open_a_page_run_in_turn(folder, name):
    commands = commands_in(TEXTS[ROOT / "docs" / f"{name}.md"].split("\n## ")[0])
    assert commands
    for words in commands:
        done = run(words, folder)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_examples_of_the_python_api_run():
    names = {"torch": torch, "my_softmax": load_operator_file(ROOT / "examples" / "softmax.py").custom_op}
    for page in ("python", "fpsan"):
        for source in re.findall(r"```python\n(.*?)```", TEXTS[ROOT / "docs" / f"{page}.md"], re.S):
            exec(source, names)
    assert (bool(names["result"]), names["session"].launches) == (True, 1)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", TEXTS[page], flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
