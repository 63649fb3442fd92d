import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "benchmarks/**/*.md") for page in ROOT.glob(pattern))
LIVE = ROOT / "docs" / "live.md"  # it needs a Prefect server, so tests/workflow runs it
SOURCES = ("diwift_dist/**/*.py", "diwift_dist/**/*.html", "benchmarks/**/*.py", "flows/*.py", "*.yaml", "*.txt")


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def python_blocks(page):
    return re.findall(r"^```py\w*\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_blocks(page, names):
    names["__name__"] = "__main__"
    for block in python_blocks(page):
        exec(compile(block, page.name, "exec"), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page) and page != LIVE], ids=page_id)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(page, {})


@pytest.fixture(scope="module")
def commands():
    from typer.main import get_command

    from diwift_dist.cli import app

    return get_command(app).commands


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_commands_use_flags_that_exist(page, commands):
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text().replace("\\\n", " "), re.DOTALL | re.MULTILINE)
    for line in re.findall(r"\bdiwift ([a-z][^#\n]*)", "".join(blocks)):
        for name, *words in (part.split() for part in line.split(" -- ")):
            known = {flag for parameter in commands[name].params for flag in parameter.opts + parameter.secondary_opts}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known | {"--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_source_files_that_a_page_names_exist(page):
    folders = [ROOT, ROOT / "diwift_dist", page.parent]
    named = re.findall(r"`([\w/]+\.py)[`:]", page.read_text())
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []


def test_pages_that_the_source_names_exist():
    files = [file for pattern in SOURCES for file in ROOT.glob(pattern)]
    pattern = r"\b((?:docs|benchmarks)/[\w/-]+\.(?:md|png|svg))(?:#([\w-]+))?"
    named = [(file, *found) for file in files for found in re.findall(pattern, file.read_text("utf-8"))]
    assert named
    for file, path, anchor in named:
        assert (ROOT / path).exists(), f"{file} names {path}"
        assert not anchor or anchor in anchors(ROOT / path), f"{file} names {path}#{anchor}"


def test_the_readme_leads_to_every_page_of_the_manual():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == set(map(page_id, ROOT.glob("docs/*.md")))
