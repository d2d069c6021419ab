"""Reads the manual: its links, headings, commands and YAML."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from dev import REPO

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md")), *sorted(REPO.glob("examples/**/README.md"))]
SHELLS = ("sh", "bash", "shell")

_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*\n)(.*?)^\s*\1$", re.DOTALL | re.MULTILINE)
# What a reader is to fill in: <name>, $NAME or ${NAME}.
_PLACEHOLDER = re.compile(r"(?<![<?P])<[A-Za-z][\w -]*>|\$\{\w+\}|\$[A-Z][A-Z0-9_]*")


@dataclass(frozen=True)
class Snippet:
    page: Path
    line: int
    text: str

    def __str__(self):
        return f"{self.page.relative_to(REPO)}:{self.line}"


def filled_in(text):
    return _PLACEHOLDER.sub("placeholder", text)


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page, *kinds):
    for token in _tokens(page):
        yield from ((token.map[0] + 1, child) for child in token.children or () if child.type in kinds)


def links(page):
    return [
        Snippet(page, line, token.attrs.get("href") or token.attrs["src"])
        for line, token in _inline(page, "link_open", "image")
    ]


def code_spans(page):
    return [Snippet(page, line, token.content) for line, token in _inline(page, "code_inline")]


def blocks(page, *languages):
    fences = (token for token in _tokens(page) if token.type == "fence" and token.info in languages)
    return [Snippet(page, token.map[0] + 1, token.content) for token in fences]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, seen = _tokens(page), Counter()
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open":
            title = "".join(child.content for child in content.children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def rows(page, first_heading=None):
    """The cells of each row of the tables, or of those whose first column has this heading."""
    table = []
    for token in _tokens(page):
        if token.type == "table_open":
            table = []
        elif token.type == "tr_open":
            table.append([])
        elif token.type == "inline" and token.level > 3 and table:
            table[-1].append(token.content)
        elif token.type == "table_close":
            yield from table[1:] if first_heading in (None, table[0][0]) else ()
            table = []


def commands(page):
    """The words of each simple command, in shell blocks and in code spans."""
    for snippet in (*blocks(page, *SHELLS), *code_spans(page)):
        script = _HERE_DOCUMENT.sub(r"\2", snippet.text).replace("\\\n", " ")
        for line in script.splitlines():
            lexer = shlex.shlex(line, posix=True, punctuation_chars="|&;()")
            lexer.whitespace_split = True
            try:
                words = [*lexer, ";"]
            except ValueError:  # a quote that goes on in the next line, or no command at all
                continue
            command = []
            for word in words:
                if word.strip("|&;()") or not word:
                    command += [word] if command or not re.match(r"[A-Z_]+=", word) else []
                elif command:
                    yield snippet, command
                    command = []


def yaml_texts(page):
    """YAML blocks, and the here-documents that hold a manifest or are saved as YAML."""
    yield from blocks(page, "yaml", "yml")
    for block in blocks(page, *SHELLS):
        for found in _HERE_DOCUMENT.finditer(block.text):
            opening = block.text[: found.start(3)].splitlines()[-1]
            if named := re.search(r"\S+\.ya?ml\b", opening):
                yield Snippet(page, block.line, f"# {named[0]}\n{found[3]}")
            elif "apiVersion:" in found[3]:
                yield Snippet(page, block.line, found[3])


def yaml_documents(page):
    for snippet in yaml_texts(page):
        try:
            documents = list(yaml.safe_load_all(filled_in(snippet.text)))
        except yaml.YAMLError as error:
            raise ValueError(f"{snippet}: {error}") from None
        yield from ((snippet, document) for document in documents if document)
