"""Where tests get PostgreSQL: PGWAKE_TEST_DSN, else a container, else a private server."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from pgwake.dev import embedded


def binaries():
    """The folder with psql, pg_dump and the server. PGWAKE_TEST_BIN chooses another version."""
    chosen = os.environ.get("PGWAKE_TEST_BIN")
    return Path(chosen) if chosen else embedded.find_binaries()


@contextlib.contextmanager
def open_folder(within=None):
    """A scratch folder that the server's user can enter when the tests run as root."""
    with tempfile.TemporaryDirectory(prefix="pgwake-", dir=within) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def memory_disk():
    """Each test makes and drops a database, which is quicker in memory. None if there is no room for that."""
    return "/dev/shm" if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 8e9 else None


@contextlib.contextmanager
def private_server(settings=None, folder_with_binaries=None, on_disk=False):
    """A benchmark must ask for a real disk."""
    with (
        open_folder(None if on_disk else memory_disk()) as folder,
        embedded.Server(folder, folder_with_binaries or binaries(), settings) as server,
    ):
        yield server


def docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=2)) as client:
            return client.ping()
    except Exception:
        return False


@contextlib.contextmanager
def server_for_tests():
    """Yields a superuser's connection string."""
    if dsn := os.environ.get("PGWAKE_TEST_DSN"):
        yield dsn
    elif "PGWAKE_TEST_BIN" not in os.environ and docker_answers():
        from testcontainers.community.postgres import PostgresContainer

        with PostgresContainer(os.environ.get("PGWAKE_TEST_IMAGE", "postgres:18"), driver=None) as container:
            yield container.get_connection_url()
    else:
        with private_server() as server:
            yield server.dsn
