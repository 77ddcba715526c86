"""The manual's `console` and `python` blocks are run as they are written."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for command in re.findall(r"^\$ bellmesh (.*)", text, re.MULTILINE):
        done = cli(*shlex.split(command), cwd=tmp_path)
        assert done.returncode == 0, (command, done.stderr)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert [link for link in re.findall(r"\]\(([^):#]+)[)#]", text) if not (page.parent / link).exists()] == []
