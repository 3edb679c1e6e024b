"""The manual matches the package."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def test_the_reference_is_current():
    page = runpy.run_path(ROOT / "docs/build_api.py")["page"]()
    assert read(ROOT / "docs/api.md") == page, "run python docs/build_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_snippet_is_a_doctest_and_each_link_leads_somewhere(page):
    assert not re.findall(r"```python\n(?!\s*>>>).*", read(page))
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", read(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_architecture_names_each_module_and_no_other():
    named = set(re.findall(r"(\w+\.py)`", read(ROOT / "docs/architecture.md")))
    modules = {path.name for path in (ROOT / "jaxdens").rglob("[a-z]*.py")}
    assert named - {"test_contract.py", "build_api.py"} == modules
