"""The backups that the manual describes, taken from a store that is open, and opened again."""

import json
import subprocess

import pytest

from priorfit.errors import InvalidInput
from priorfit.store import open_store
from priorfit.store.sqlite import back_up
from tests.store.test_models import add_row, put
from tests.support.models import LINE, fit
from tests.support.postgres import execute, find_binaries
from tests.support.service import SCRIPTS, environment
from tests.support.stores import flip

pytestmark = pytest.mark.anyio


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


async def test_a_served_file_is_copied_and_goes_back_into_wal_mode(service, tmp_path):
    http, copy = service.http, str(tmp_path / "a copy?.db")
    fit(http, id="backed-up")
    updated = http.post("/models/backed-up/update", json={"data": LINE}).json()
    run(SCRIPTS / "priorfit", "backup", copy, cwd=service.folder, env=environment())
    lost = http.post("/models/backed-up/update", json={"data": LINE}).headers["etag"]

    assert [path.name for path in tmp_path.iterdir()] == ["a copy?.db"]
    async with open_store(copy) as restored:
        assert (await restored.models.get("backed-up")).model.to_dict() == updated
        assert (await restored.models.rollback("backed-up", 1)).tag not in lost
    assert execute(copy, "PRAGMA journal_mode") == [("wal",)]


async def test_postgresql_is_dumped_and_restored(cluster, tmp_path):
    live, empty, dump = cluster.new_database(), cluster.new_database(), tmp_path / "dump"
    programs = find_binaries()
    async with open_store(live) as store:
        await put(store)
        await flip(store, heads=0, events=[(b"ann", 1)])
        versions = await store.models.versions("m")
        run(programs / "pg_dump", "--format=custom", "--table=priorfit_*", f"--file={dump}", live)
    run(programs / "pg_restore", "--no-owner", "--single-transaction", f"--dbname={empty}", dump)
    async with open_store(empty) as restored:
        assert await restored.models.versions("m") == versions
        assert await flip(restored, heads=0, events=[(b"ann", 1)]) == (1, 0)
        await restored.models.update("m", add_row)


def test_the_command_line_lists_versions_and_rolls_back(service):
    fit(service.http, id="commanded")
    service.http.post("/models/commanded/update", json={"data": LINE})
    env = environment(url=service.url)
    run(SCRIPTS / "priorfit", "rollback", "commanded", "1", env=env)
    listed = run(SCRIPTS / "priorfit", "versions", "commanded", env=env).splitlines()
    assert [line.split()[::2] for line in listed] == [["1", "4"], ["2", "8"], ["3", "4"]]
    export = run(SCRIPTS / "priorfit", "export", "commanded", "--version", "2", env=env)
    assert json.loads(export)["version"] == 2


def test_a_backup_that_cannot_be_made_leaves_nothing(tmp_path):
    taken = tmp_path / "taken"
    taken.write_text("kept" * 100)
    for store, copy, cause in [
        (tmp_path / "absent.db", "copy", "unable to open"),
        (taken, "copy", "not a database"),
        (taken, "taken", "new name"),
        (taken, "absent/copy", "folder that exists"),
        ("postgresql://priorfit:secret@localhost/priorfit", "copy", "pg_dump"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            back_up(str(store), tmp_path / copy)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken": "kept" * 100}
