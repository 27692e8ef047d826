"""Executes the manual. Each page runs top to bottom in a folder that holds a copy of examples/.

A `console` block's `$ ` lines are run and their standard output compared, with `...` for any text.
A `pycon` block is a doctest, a `python` block is executed, and a block with `title="NAME"` is saved
under that name. Other blocks are only shown.
"""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_as_shown(page, cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    names = {"__name__": "__main__"}
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            failures = []
            doctest.DocTestRunner(optionflags=FLAGS).run(
                test, out=failures.append, clear_globs=False
            )
            assert not failures, "".join(failures)
            names.update(test.globs)
        elif language == "console":
            for example in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                command, _, shown = example.partition("\n")
                program, *words = shlex.split(command, comments=True)
                assert program == "narrownet"
                outcome = cli(*words)
                got = outcome.err if shown.startswith("error:") else outcome.out
                assert shown or outcome.status == 0, f"{command}\n{outcome.err}"
                matches = doctest.OutputChecker().check_output(shown or "...", got, FLAGS)
                assert matches, f"{command}\n{outcome.out}{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
