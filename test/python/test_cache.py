"""The kernel cache on disk, seen from new processes. Needs no GPU."""

import multiprocessing
import os
import shutil
import sys

import pytest
from cases import Case

import moefuse

KERNELS = 3


def _precompile(directory, rows, barrier, log, results):
    os.environ["MOEFUSE_CACHE_DIR"] = str(directory)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.__stderr__.fileno())
    arguments = Case(sizes=(rows, 1), hidden=64, intermediate=64).make("meta")
    barrier.wait()
    report = moefuse.precompile(moefuse.grouped_mlp, **arguments, target="sm_90a")
    results.put([kernel.cached for kernel in report.kernels])


@pytest.fixture(scope="module")
def precompile(tmp_path_factory):
    """Runs new processes. Returns which kernels each found cached, and all that they printed."""
    # The server imports PyTorch once for all of them, and never loads the compiler.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "pytest"])

    def run(directory, processes=1, rows=1):
        log = tmp_path_factory.mktemp("log") / "stderr"
        barrier, results = context.Barrier(processes), context.SimpleQueue()
        arguments = directory, rows, barrier, log, results
        workers = [context.Process(target=_precompile, args=arguments) for _ in range(processes)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert [worker.exitcode for worker in workers] == [0] * processes, log.read_text()
        return [results.get() for _ in workers], log.read_text()

    return run


@pytest.fixture(scope="module")
def filled(precompile, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache") / "not" / "yet made"
    assert precompile(directory) == ([[False] * KERNELS], "")
    return directory


def list_entries(directory):
    entries = sorted(directory.rglob("*.cubin"))
    assert len(entries) == KERNELS
    return entries


def test_a_new_process_compiles_nothing_whatever_its_rows(precompile, filled):
    before = [entry.stat().st_mtime_ns for entry in list_entries(filled)]
    assert precompile(filled, rows=4096) == ([[True] * KERNELS], "")
    assert [entry.stat().st_mtime_ns for entry in list_entries(filled)] == before


def flip_a_bit(data):
    data = bytearray(data)
    data[len(data) // 2] ^= 4
    return data


def test_damaged_entries_are_rebuilt(precompile, filled, tmp_path):
    directory = shutil.copytree(filled, tmp_path / "cache")
    damages = (lambda data: b"", lambda data: data[: len(data) // 2], flip_a_bit)
    for entry, damage in zip(list_entries(directory), damages, strict=True):
        entry.write_bytes(damage(entry.read_bytes()))
    assert precompile(directory)[0] == [[False] * KERNELS]
    assert precompile(directory)[0] == [[True] * KERNELS]


def test_sixteen_processes_race_for_an_entry(precompile, filled, tmp_path):
    directory = shutil.copytree(filled, tmp_path / "cache")
    # One missing kernel makes the race, and the smallest makes it cheap.
    min(list_entries(directory), key=lambda entry: entry.stat().st_size).unlink()
    results, errors = precompile(directory, processes=16)
    assert errors == ""
    assert not all(all(cached) for cached in results)
    assert precompile(directory)[0] == [[True] * KERNELS]
    assert {path.name for path in directory.rglob("*")} == {path.name for path in filled.rglob("*")}


def test_an_unwritable_cache_warns_once(precompile, tmp_path):
    # Permissions would not stop root, but nobody can make a directory inside a file.
    (tmp_path / "file").touch()
    results, errors = precompile(tmp_path / "file" / "cache")
    assert results == [[False] * KERNELS]
    assert len(errors.splitlines()) == 1
    assert str(tmp_path / "file" / "cache") in errors
