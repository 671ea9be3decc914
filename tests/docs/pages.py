"""Extract the examples from the manual's pages, and run them in this process."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from screening.cli.main import app

DOCS = Path(__file__).parents[2] / "docs"
PAGES = sorted(str(path.relative_to(DOCS)) for path in DOCS.rglob("*.md"))


def get_blocks(page, *languages):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return [text for language, text in blocks if language in languages]


def get_commands(page):
    """The `hullscan SUBCOMMAND …` lines of the page's shell blocks, without comments."""
    text = "".join(get_blocks(page, "sh", "console")).replace("\\\n", "")
    return [line.strip() for line in re.findall(r"(?<![\w./-])hullscan (?!hullscan)[a-z]+ ?[^#&\n]*", text)]


def run_command(line):
    """Returns the command's standard output."""
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_python_blocks(page):
    """Runs the page's Python blocks as one session, and returns its variables."""
    variables = {}
    for code in get_blocks(page, "python"):
        exec(code, variables)
    return variables
