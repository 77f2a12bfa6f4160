"""A dedicated Postgres server for the tests, listening on a Unix socket in a temporary directory."""

import os
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
from toolplait.store.postgres import RESTART_GRACE_SECONDS


class PostgresServer:
    def __init__(self, directory):
        self.directory = directory
        initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        assert initdb_paths[-1], "Postgres is not installed; `make test-all` installs it."
        self._bin_directory = Path(initdb_paths[-1]).parent
        # Postgres cannot run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(directory, self._user)
        self._run_program("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8")

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", self.directory / "data", *arguments]
        subprocess.run(command, cwd=self.directory, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-c listen_addresses= -c unix_socket_directories={self.directory}"
        self._run_program("pg_ctl", "start", "--wait", "-l", self.directory / "log", "-o", options)

    def stop(self):
        """Stop the server as in a crash: skip the checkpoint and terminate every connection."""
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def build_url(self, database):
        return f"postgresql://postgres@/{database}?host={self.directory}"

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.build_url(name)


@contextmanager
def run_server():
    with tempfile.TemporaryDirectory() as directory:
        server = PostgresServer(Path(directory))
        server.start()
        try:
            # Every run owner is considered alive until RESTART_GRACE_SECONDS has elapsed.
            time.sleep(RESTART_GRACE_SECONDS)
            yield server
        finally:
            server.stop()
