"""A wheel and a git URL, each installed in a fresh environment, run the demo."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    made = shutil.ignore_patterns("__pycache__", "built")
    shutil.copytree(ROOT / "src", folder / "src", ignore=made)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        call(*git, *words)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_fresh_read_only_install_runs_the_demo(tmp_path, source):
    environment = tmp_path / "environment"
    call(sys.executable, "-m", "venv", "--without-pip", environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    call(*pip, "install", "--no-compile", source(tmp_path / "source"))
    (package,) = environment.glob("lib/*/site-packages/narrownet")
    assert (package / "py.typed").exists()
    # Permissions do not stop root, but nobody can write below a file.
    for folder in [path.parent for path in package.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    call("chmod", "-R", "a-w", package)
    try:
        variables = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}
        program = environment / "bin" / "narrownet"
        assert "proof: valid" in call(program, "demo", cwd=tmp_path, env=variables)
        assert "4098" in call(program, "run", "bb5", "--json", cwd=tmp_path, env=variables)
    finally:
        call("chmod", "-R", "u+w", package)
        shutil.rmtree(environment)
