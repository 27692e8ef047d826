"""The pages as headless Chromium lays them out and paints them."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from narrownet.report.canvas import NAVY, ORANGE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH; install it")

PHONE, DESK = 360, 1200
NAMES = ["run", "markup", "verdict", "bound", "audit"]
BYSTANDERS = '<div id="host"><h1>h</h1><p>p</p><table><td>t</td></table><svg><path/></svg></div>'
MEASURE = """
const all = (root, selector) => [...root.querySelectorAll(selector)];
const box = (element) => element.getBoundingClientRect();
const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
function measure(view) {
  const page = view.document, texts = all(page, "svg text");
  const outside = (t, a = box(t), b = box(t.closest("svg"))) =>
      a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 2 || a.bottom > b.bottom + 2;
  const scale = (t) => Math.hypot(t.getScreenCTM().a, t.getScreenCTM().b);
  const style = (e, s = view.getComputedStyle(e)) => [s.color, s.font, s.padding, s.strokeLinejoin];
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: view.performance.getEntriesByType("resource").map((entry) => entry.name),
    pictures: all(page, "figure svg").map((svg) => box(svg).width),
    smallest: Math.min(
        ...texts.map((t) => scale(t) * parseFloat(view.getComputedStyle(t).fontSize))),
    clipped: texts.filter((t) => outside(t)).map((t) => t.textContent),
    colliding: texts.filter((t, i) => texts.slice(0, i).some((u) => overlap(box(t), box(u))))
        .map((t) => t.textContent),
    ids: all(page, "[id]").map((element) => element.id),
    dangling: all(page, "use")
        .filter((u) => !u.closest("svg").querySelector(u.href.baseVal)).length,
    injected: all(page, "script, #a, .nn-grid i, td i, th i").length,
    heading: page.querySelector("h1").textContent,
    labels: texts.map((t) => t.textContent),
    host: all(page, "#host, #host *").map((e) => style(e)),
  };
}
onload = () => document.querySelector("pre").textContent = JSON.stringify(
    Object.fromEntries(all(document, "iframe").map((f) => [f.name, measure(f.contentWindow)])));
"""


def chromium(folder, *words):
    quiet = "gpu quic background-networking component-update sync dev-shm-usage"
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, f"--user-data-dir={folder / 'profile'}", *words]
    return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


@pytest.fixture(scope="module")
def seen(pages, results, tmp_path_factory):
    """Measurements of each page at both widths, and of a notebook with and without results."""
    folder = tmp_path_factory.mktemp("browser")
    shown = [
        results[name]._repr_html_() for name in ("markup", "bound", "verdict", "audit", "audit")
    ]
    frames = [(f"{name} {w}", path, w) for name, path in pages.items() for w in (PHONE, DESK)]
    for name, outputs in (("notebook", shown), ("empty notebook", [])):
        content = "<!DOCTYPE html><meta charset=utf-8>" + BYSTANDERS + "".join(outputs)
        (folder / f"{name}.html").write_text(content, encoding="utf-8")
        frames.append((name, folder / f"{name}.html", DESK))
    tags = (
        f'<iframe name="{n}" src="{p.as_uri()}" width={w} height=900></iframe>'
        for n, p, w in frames
    )
    (folder / "all.html").write_text(f"<pre></pre>{''.join(tags)}<script>{MEASURE}</script>")
    flags = "--allow-file-access-from-files", "--hide-scrollbars", "--dump-dom"
    dom = chromium(folder, *flags, (folder / "all.html").as_uri())
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [PHONE, DESK])
@pytest.mark.parametrize("name", NAMES)
def test_a_page_fits_its_window_and_can_be_read(seen, name, width):
    page = seen[f"{name} {width}"]
    assert (page["overflow"], page["fetched"], page["dangling"]) == (0, [], 0)
    assert (page["clipped"], page["colliding"]) == ([], [])
    assert min(page["pictures"]) > 300 and page["smallest"] >= 8


def test_users_text_stays_text(seen, markup):
    page = seen[f"markup {DESK}"]
    assert page["heading"] == markup.replace("\x1b", "\\x1b")
    assert "$b$" in page["labels"] and any(label.startswith("</text") for label in page["labels"])
    assert [name for name, frame in seen.items() if frame["injected"]] == []


def test_results_share_a_notebook_without_touching_it_or_each_other(seen):
    notebook = seen["notebook"]
    assert len(notebook["pictures"]) > 10 and notebook["dangling"] == 0
    assert len(set(notebook["ids"])) == len(notebook["ids"])
    assert notebook["host"] == seen["empty notebook"]["host"]


def test_the_tape_and_the_head_are_painted(pages, tmp_path):
    shot = tmp_path / "shot.png"
    chromium(tmp_path, "--window-size=1200,800", f"--screenshot={shot}", pages["run"].as_uri())
    diagram = imread(shot)[:620, :600, :3]
    tape, head = ((np.abs(diagram - to_rgb(c)).max(axis=2) < 0.1).sum() for c in (NAVY, ORANGE))
    assert tape > 30_000 and head > 200
