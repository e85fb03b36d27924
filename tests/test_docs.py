"""The manual's examples run: each page's `python` blocks, in order, as one script."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(.*)$")


def script_of(page):
    """The code of the `python` fences, each line under the number that it has in the page."""
    lines, margin, language = [], 0, None
    for line in page.splitlines():
        if fence := FENCE.match(line):
            margin, language = len(fence[1]), fence[2].strip() if language is None else None
        lines.append(line[margin:] if language == "python" and not fence else "")
    assert language is None, "a fence is never closed"
    return "\n".join(lines) + "\n"


def test_only_python_fences_run_and_lines_keep_their_numbers():
    page = "a\n```python\nx = 1\n```\n```python no-run\nno\n```\n```text\nno\n```\n"
    page += "- item\n  ```python\n  if x:\n      y = 2\n  ```"
    numbered = enumerate(script_of(page).splitlines(), 1)
    assert {n: line for n, line in numbered if line} == {3: "x = 1", 13: "if x:", 14: "    y = 2"}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if script_of(p.read_text("utf-8")).strip()], ids=lambda p: p.name
)
def test_examples(page, run_script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = script_of(page.read_text("utf-8"))
    printed = run_script(script + "print('\\nreached the end')\n", MPLBACKEND="Agg")
    assert printed.endswith("reached the end")


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#([^)]+)", prose):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page)).read_text("utf-8"), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


@pytest.mark.quick
def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w/]+(?:/|\.pyi?|\.ll))`", (ROOT / "docs/architecture.md").read_text())
    bases = ROOT / "ast_tools/compiler", ROOT / "ast_tools", ROOT
    assert len(paths) > 100
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []
