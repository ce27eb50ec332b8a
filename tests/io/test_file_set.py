import errno
import itertools
import os
import signal
import sys
from functools import partial

import filelock
import pytest

from mixtura import InputError
from mixtura.io.file_set import write_file_set

OLD = {"a": "old a", "tables/b": "old b", "tables/obsolete": "old c"}
NEW = {"a": "new a", "tables/b": "new b", "figures/added": "new d"}
USER = {"notes.txt": "mine", "tables/notes.txt": "mine too"}
MUTATING_CALLS = ("replace", "symlink", "link", "unlink", "mkdir", "rmdir", "fsync")

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and links")


def write_set(directory, contents, obsolete=()):
    writers = {name: lambda path, text=text: path.write_text(text) for name, text in contents.items()}
    write_file_set(directory, writers, obsolete)


def list_entries(directory):
    """The files and links outside the staging directory, by their relative paths."""
    paths = [*directory.glob("[!.]*"), *directory.glob("[!.]*/*")]
    return {path.relative_to(directory).as_posix(): path for path in paths if not path.is_dir()}


def read_files(directory):
    return {name: path.read_text() for name, path in list_entries(directory).items() if path.is_file()}


def inject_fault(monkeypatch, call_index, fault):
    """Run `fault` before the file system call number `call_index`."""
    counter = itertools.count()

    def call(original, *arguments, **options):
        if next(counter) == call_index:
            fault()
        return original(*arguments, **options)

    for name in MUTATING_CALLS:
        monkeypatch.setattr(os, name, partial(call, getattr(os, name)))


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("old", [OLD, {}])
def test_sigkill_at_any_step_leaves_old_or_new_set(tmp_path, monkeypatch, old):
    outcomes = []
    for call_index in itertools.count():
        directory = tmp_path / str(call_index)
        write_set(directory, old | USER)
        if not (pid := os.fork()):
            try:
                inject_fault(monkeypatch, call_index, lambda: signal.raise_signal(signal.SIGKILL))
                write_set(directory, NEW, old)
            finally:
                os._exit(0)
        was_killed = os.waitpid(pid, 0)[1]
        outcomes.append(read_files(directory))
        assert outcomes[-1] in (old | USER, NEW | USER)
        write_set(directory, NEW, old)
        assert read_files(directory) == NEW | USER
        assert not any(path.is_symlink() for path in list_entries(directory).values())
        assert not (directory / ".mixtura-staging").exists()
        if not was_killed:
            break
    assert (outcomes[0], outcomes[-2]) == (old | USER, NEW | USER)


def test_full_disk_leaves_old_set(tmp_path):
    def fill_disk(path):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_set(tmp_path, OLD | USER)
    with pytest.raises(OSError, match="No space"):
        write_file_set(tmp_path, {"a": lambda path: path.write_text("new a"), "b": fill_disk})
    assert read_files(tmp_path) == OLD | USER
    assert not (tmp_path / ".mixtura-staging").exists()


@pytest.mark.parametrize("unsupported", ["symlink", "link"])
def test_set_is_replaced_on_file_system_without_links(tmp_path, monkeypatch, unsupported):
    def refuse(*arguments, **options):
        raise PermissionError

    write_set(tmp_path, OLD | USER)
    monkeypatch.setattr(os, unsupported, refuse)
    write_set(tmp_path, NEW, OLD)
    assert read_files(tmp_path) == NEW | USER


@posix_only
def test_replacement_preserves_file_permissions(tmp_path):
    write_set(tmp_path, OLD)
    (tmp_path / "a").chmod(0o600)
    write_set(tmp_path, NEW)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_concurrent_writer_is_refused(tmp_path):
    with (
        filelock.FileLock(tmp_path / ".mixtura-staging" / "lock"),
        pytest.raises(InputError, match="Another run"),
    ):
        write_set(tmp_path, NEW)
    assert read_files(tmp_path) == {}
