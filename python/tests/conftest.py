import json
import subprocess
import sys
from pathlib import Path

import pytest
from lab import fill, write_dataset

import relcache


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def cache_path(dataset, tmp_path_factory):
    return fill(tmp_path_factory.mktemp("shared") / "cache", dataset, shard_images=16)


@pytest.fixture
def cache(cache_path):
    return relcache.Cache(cache_path)


@pytest.fixture(scope="session")
def command():
    """Runs the console script, and returns the JSON lines that it prints."""

    def run(*arguments):
        program = Path(sys.executable).with_name("relcache")
        ran = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return [json.loads(line) for line in ran.stdout.splitlines()]

    return run
