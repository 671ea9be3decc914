"""Check every command line and YAML example, including those that need a cluster or a DFT code to run."""

import shlex
from pathlib import Path

import pytest
import typer
from fireworks.user_objects.queue_adapters.common_adapter import CommonAdapter

from screening.campaign.file import read_settings
from screening.cli.main import app
from tests.docs.pages import PAGES, get_blocks, get_commands

ROOT_COMMAND = typer.main.get_command(app)


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in get_commands(page)}))
def test_command_line_is_accepted(line):
    command, arguments = ROOT_COMMAND, shlex.split(line)[1:]
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    assert not command.make_context(command.name, arguments).args


def test_campaign_files_are_accepted():
    calculator_names = set()
    for page in PAGES:
        for text in get_blocks(page, "yaml"):
            if "_fw_name" not in text:
                Path("campaign.yaml").write_text(text)
                calculator_names.add(read_settings("campaign.yaml").get_calculator().name)
    assert calculator_names == {"potential", "vasp", "espresso", "replay"}


def test_queue_adapter_produces_a_batch_script(tmp_path):
    (text,) = get_blocks("how-to/workers.md", "yaml")
    script = CommonAdapter.from_format(text, "yaml").get_script_str(tmp_path)
    assert {"#SBATCH --time=24:00:00", "#SBATCH --signal=B:TERM@120"} < set(script.splitlines())
