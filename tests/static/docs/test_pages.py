"""What the manual links to, runs and sets must exist. Each test lists every fault of every page."""

import ast
import json
import re
import subprocess
from functools import reduce
from urllib.parse import unquote, urlsplit

import click

from dev import REPO
from tests.static.docs import meanings, pages
from tests.static.docs.pages import PAGES
from trainwarden.cli.main import main

MAKEFILE = (REPO / "Makefile").read_text()
FOLDERS = [
    path.name for path in REPO.iterdir() if path.is_dir() and path.name[0] != "." and path.name != "dist"
]
COMMANDS = [found for page in PAGES for found in pages.commands(page)]


def test_links_and_their_anchors_resolve():
    broken = []
    for link in (link for page in PAGES for link in pages.links(page)):
        url = urlsplit(link.text)
        target = (link.page.parent / unquote(url.path)).resolve() if url.path else link.page
        if url.scheme:
            continue
        if not target.exists() or not target.is_relative_to(REPO):
            broken.append(f"{link}: no file {url.path}")
        elif url.fragment and target.suffix == ".md" and url.fragment not in pages.anchors(target):
            broken.append(f"{link}: no heading for {link.text}")
    assert not broken, "\n".join(broken)


def test_links_lead_from_the_readme_to_every_page():
    reached = [REPO / "README.md"]
    for page in reached:
        targets = {(page.parent / urlsplit(link.text).path).resolve() for link in pages.links(page)}
        reached += [target for target in PAGES if target in targets and target not in reached]
    assert [page.name for page in REPO.glob("docs/*.md") if page not in reached] == []


def test_blocks_are_well_formed():
    faults = []
    for page in PAGES:
        for block in pages.blocks(page, *pages.SHELLS):
            shell = subprocess.run(
                ["bash", "-n"], input=pages.filled_in(block.text), text=True, capture_output=True, timeout=30
            )
            faults += [f"{block}: {shell.stderr}"] if shell.stderr else []
        for language, parse in (("json", json.loads), ("python", ast.parse)):
            for block in pages.blocks(page, language):
                try:
                    parse(block.text)
                except (ValueError, SyntaxError) as error:
                    faults.append(f"{block}: {error}")
    assert not faults, "\n".join(faults)


def test_make_targets_and_their_variables_exist():
    harness = "".join(path.read_text() for path in REPO.glob("dev/**/*.py"))
    known = {*re.findall(r"^([\w-]+):", MAKEFILE, re.MULTILINE), *re.findall(r"\$\((\w+)\)", MAKEFILE)}
    known |= set(re.findall(r'environ\.get\("(\w+)"', harness))
    used = [
        (snippet, word.strip("[]").partition("=")[0])
        for snippet, (program, *words) in COMMANDS
        if program == "make"
        for word in words
        if not word.startswith("-")
    ]
    assert used
    assert [f"{snippet}: {name}" for snippet, name in used if name not in known] == []


def test_our_commands_and_their_flags_exist():
    ours = [
        (snippet, words[words.index("trainwarden") + 1 :])
        for snippet, words in COMMANDS
        if words[0] == "trainwarden" or words[:2] == ["kubectl", "trainwarden"]
    ]
    assert ours
    assert [f"{snippet}: {word}" for snippet, words in ours for word in _unknown_words(words)] == []


def _unknown_words(words):
    command, words = main, iter(words)
    for word in words:
        options = {
            flag: option
            for option in command.get_params(click.Context(command, help_option_names=["-h", "--help"]))
            for flag in (*option.opts, *option.secondary_opts)
        }
        flag, _, value = word.partition("=")
        if word == "--":
            return
        if word == "-" or not word.startswith("-"):  # a lone dash is an argument: standard input
            if command is main and not (command := main.commands.get(word)):
                yield word
                return
        elif flag not in options:
            yield flag
        elif not options[flag].is_flag:
            value = value or next(words, "")
            if value and value not in getattr(options[flag].type, "choices", [value]):
                yield f"{flag} {value}"


def test_paths_exist():
    in_the_repository = re.compile(rf"(\./)?({'|'.join(FOLDERS)}|\.github|\.ci)/.*")
    missing = []
    for snippet, words in COMMANDS:
        for flag, word in zip(["", *words], words, strict=False):
            path = re.sub(r"<\w+>", "*", word.rpartition("=")[2].partition("::")[0])
            beside_an_example = snippet.page.parent.parent.name == "examples" and flag in ("-f", "--filename")
            if "$" in path or "{" in path or "://" in path or path == "-":
                continue
            if in_the_repository.fullmatch(path) or beside_an_example:
                places = (REPO, snippet.page.parent)
                if not any((place / path).exists() or any(place.glob(path)) for place in places):
                    missing.append(f"{snippet}: {path}")
    assert not missing, "\n".join(missing)


def test_helm_sets_only_values_of_the_chart():
    settings = [
        (snippet, setting.partition("=")[0])
        for snippet, words in COMMANDS
        if words[0] == "helm" and any("trainwarden" in word and "/" in word for word in words)
        for argument in re.findall(r"--set(?:-string)?[= ](\S+)", " ".join(words))
        for setting in argument.split(",")
        if "=" in setting
    ]
    assert settings
    unknown = [
        f"{snippet}: {name}"
        for snippet, key in settings
        for parts in [re.split(r"(?<!\\)\.", re.sub(r"\[\d+\].*", "", key))]
        for name in meanings.unknown_values(reduce(lambda inner, part: {part: inner}, reversed(parts), ""))
    ]
    assert not unknown, "\n".join(unknown)


def test_yaml_is_a_manifest_a_part_of_one_or_values_of_the_chart():
    """The API server judges the first two, in tests/integration/test_manual.py."""
    faults = []
    for snippet, document in (found for page in PAGES for found in pages.yaml_documents(page)):
        values = meanings.as_values(snippet, document)
        faults += [f"{snippet}: no value {name}" for name in meanings.unknown_values(values)]
        if not (values or meanings.as_manifest(snippet, document) or meanings.file_named(snippet)):
            faults.append(
                f"{snippet}: an unknown field; if it is another program's, begin with `# NAME.yaml`"
            )
    assert not faults, "\n".join(faults)
