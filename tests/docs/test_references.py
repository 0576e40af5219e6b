"""Whatever the manual points to exists: pages, headings, files, names in the code and options."""

import ast
import inspect
import re
import tomllib

from typer.main import get_command

import anytween
from anytween.cli.app import build_app
from tests.docs.pages import CARDS, PACKAGE, PAGES, ROOT, blocks, code_spans, each, inline

OPTIONS = {
    option
    for command in (get_command(build_app()), *get_command(build_app()).commands.values())
    for parameter in command.params
    for option in parameter.opts
    if option.startswith("--")
}
FOLDERS = {"src", "tests", "docs", "benchmarks", ".ci"} | {path.name for path in PACKAGE.iterdir()}


def anchors(page):
    tokens = blocks(page)
    titles = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def defined(path):
    """A module's names, with those of its classes as Class.name."""

    def names(body, prefix=""):
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield prefix + node.name
            if isinstance(node, ast.ClassDef):
                yield from names(node.body, f"{node.name}.")
            if isinstance(node, ast.Assign | ast.AnnAssign):
                stored = (n for n in ast.walk(node) if isinstance(n, ast.Name))
                yield from (prefix + n.id for n in stored if isinstance(n.ctx, ast.Store))

    return set(names(ast.parse(path.read_text("utf-8")).body))


def links(page):
    """The file and the anchor of each relative link, and its text if that is code."""
    tokens = inline(page)
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        address = token.attrs.get("href") or token.attrs.get("src")
        if address and "://" not in address:
            name, _, anchor = address.partition("#")
            is_code = token.type == "link_open" and following.type == "code_inline"
            target = (page.parent / name).resolve() if name else page
            yield target, anchor, following.content if is_code else ""


@each(PAGES + CARDS)
def test_links(page):
    def sound(target, anchor, code):
        if not target.exists() or (anchor and anchor not in anchors(target)):
            return False
        named = not code or target.suffix != ".py" or target.as_posix().endswith(code)
        return named or code in defined(target)

    assert [link for link in links(page) if not sound(*link)] == []
    assert [t.content for t in inline(page) if t.type == "text" and "][" in t.content] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _, _ in links(PAGES[0])}


@each(PAGES)
def test_cited_paths(page):
    linked = {code for _, _, code in links(page)}
    words = {word for span in code_spans(page) if span not in linked for word in span.split()}
    paths = [
        word
        for word in words
        if re.fullmatch(r"[\w./-]+", word)
        and (word.endswith(".py") or ("/" in word and word.split("/")[0] in FOLDERS))
    ]
    assert [path for path in paths if not any((at / path).exists() for at in (ROOT, PACKAGE))] == []


@each(PAGES)
def test_cited_options(page):
    scripts = "".join(path.read_text("utf-8") for path in ROOT.glob("benchmarks/*.py"))
    ours = (span for span in code_spans(page) if not span.startswith("tensorboard "))
    cited = set(re.findall(r"(?<!\S)--[a-z][\w-]*", " ".join(ours)))
    assert [option for option in cited - OPTIONS - {"--help"} if f'"{option}"' not in scripts] == []


def test_every_option_and_public_name_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES[2:])
    wanted = (OPTIONS - {"--output"}) | set(anytween.__all__)  # which goes by -o
    assert [word for word in wanted if not re.search(rf"{word}\b", manual)] == []


@each(PAGES)
def test_cited_signatures(page):
    """`anytween.open(path, size)` and `.retime(fps)` give their arguments in the true order."""
    for span in code_spans(page):
        if found := re.fullmatch(r"(anytween)?\.(\w+)\(([\w, .]*)\)", span):
            function = getattr(anytween if found[1] else anytween.Clip, found[2])
            function = anytween.Clip.save_all if function is anytween.Clip.save else function
            true = [name for name in inspect.signature(function).parameters if name != "self"]
            cited = re.findall(r"\w+", found[3])
            assert cited == true[: len(cited)], span
        elif found := re.fullmatch(r"anytween\.(\w+)", span):
            assert found[1] in (*anytween.__all__, "__version__")


def test_one_version_everywhere():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
