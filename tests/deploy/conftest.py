import socket
from pathlib import Path

import pytest


@pytest.fixture
def deploy_directory():
    return Path(__file__).parents[2] / "deploy"


@pytest.fixture
def find_free_port():
    def find_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find_port
