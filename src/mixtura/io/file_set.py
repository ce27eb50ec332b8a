"""The files of an output directory, replaced as one set.

No file system renames several files at once, so the switch is made through one symbolic link:

1. The new files are written to `new/` in a staging directory, and the old ones are hard-linked into `old/`.
2. Each name becomes a symbolic link through `current`, which points to `old/`.
3. One rename points `current` to `new/`.
4. Each link is replaced by the file that it resolves to.

After any step, the names resolve to the whole old set or the whole new one. The next run repeats step 4. A name may
have one directory, as in `tables/sizes.csv`.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

lazy import filelock

from mixtura.errors import InputError
from mixtura.io.files import FilePath, refuse_overwrite

type Writer = Callable[[Path], None]  # creates the file at this path
type Recognizer = Callable[[Path], bool]  # whether this existing file is an earlier output

_STAGING_NAME = ".mixtura-staging"


def find_replaceable_files(
    directory: Path, recognizers: Mapping[str, Recognizer], inputs: Collection[FilePath | None] = ()
) -> list[str]:
    """Those names of `recognizers` that exist in `directory`. Raise InputError unless each is an earlier output."""
    nearest = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"The output must be a directory, but {nearest} is a file.")
    for parent in {directory / Path(name).parent for name in recognizers} - {directory}:
        if parent.is_symlink() or parent.is_file():
            raise InputError(
                f"{parent} is a file or a link, not a directory. Choose another output directory."
            )
    for name in recognizers:
        refuse_overwrite(directory / name, inputs)
        if (directory / name).is_dir():
            raise InputError(f"{directory / name} is a directory. Choose another output directory.")
    names = [name for name in recognizers if (directory / name).exists()]
    for name in names:
        refuse_foreign_file(directory / name, recognizers[name])
    return names


def refuse_foreign_file(path: Path, is_earlier_output: Recognizer) -> None:
    """Raise InputError if writing `path` would destroy anything but an earlier output."""
    if path.is_file() and path.stat().st_size and not is_earlier_output(path):
        raise InputError(
            f"{path} is not an earlier output of this command, or was edited since, and would be overwritten. Choose "
            "another --out, or move the file."
        )


def write_file_set(directory: Path, writers: Mapping[str, Writer], obsolete: Iterable[str] = ()) -> None:
    """Write a file for each of `writers` and delete the `obsolete` ones, atomically. Other files are untouched.

    Call `find_replaceable_files` first. On a file system without links the files are renamed one by one, once
    all are written.
    """
    staging = directory / _STAGING_NAME
    try:
        staging.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(staging / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {directory}. Wait, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from error
    try:
        with lock:
            _clear_staging(directory)  # of a run that was killed
            try:
                _stage_files(directory, writers)
                _switch_files(directory, list(dict.fromkeys([*writers, *obsolete])))
            finally:
                _clear_staging(directory)
    finally:
        if all(path.name == "lock" for path in staging.glob("*")):
            shutil.rmtree(staging, ignore_errors=True)


def _stage_files(directory: Path, writers: Mapping[str, Writer]) -> None:
    new = directory / _STAGING_NAME / "new"
    for name, write in writers.items():
        _create_parent(new / name)
        if (directory / name).exists():  # a private file must not be readable while it is staged
            (new / name).touch()
            shutil.copymode(directory / name, new / name)
        write(new / name)


def _switch_files(directory: Path, names: list[str]) -> None:
    staging = directory / _STAGING_NAME
    for name in names:
        _create_parent(directory / name)
    try:
        _prepare_links(directory, names)
    except OSError:  # FAT has no links, and Windows needs a privilege for them
        for name in names:
            _move_or_delete(staging / "new" / name, directory / name)
        return
    for name in names:
        (staging / "links" / name).replace(directory / name)
    (staging / "next").replace(staging / "current")


def _prepare_links(directory: Path, names: list[str]) -> None:
    staging = directory / _STAGING_NAME
    for subdirectory, link in (("old", "current"), ("new", "next")):
        (staging / subdirectory).mkdir(exist_ok=True)
        (staging / link).symlink_to(subdirectory, target_is_directory=True)
    for name in names:
        for subdirectory in ("links", "old"):
            _create_parent(staging / subdirectory / name)
        (staging / "links" / name).symlink_to(_get_link_target(Path(name)))
        if (directory / name).exists():
            (staging / "old" / name).hardlink_to((directory / name).resolve())


def _create_parent(path: Path) -> None:
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True)


def _get_link_target(name: Path) -> Path:
    return Path(*[".."] * len(name.parent.parts), _STAGING_NAME, "current", name)


def _clear_staging(directory: Path) -> None:
    """Replace each link into the staging directory by its file, and then delete all but the lock."""
    staging = directory / _STAGING_NAME
    # A link is made only for a name whose directory is staged, so the user's other directories are not read.
    parents = [directory, *(directory / path.name for path in (staging / "old").glob("*/"))]
    for path in [path for parent in parents for path in parent.glob("*")]:
        name = path.relative_to(directory)
        if path.is_symlink() and path.readlink() == _get_link_target(name):
            _move_or_delete(staging / "current" / name, path)
    for link in ("current", "next"):
        (staging / link).unlink(missing_ok=True)
    for subdirectory in ("old", "new", "links"):
        if (staging / subdirectory).exists():
            shutil.rmtree(staging / subdirectory)


def _move_or_delete(source: Path, target: Path) -> None:
    if source.exists():
        source.replace(target)
    else:
        target.unlink(missing_ok=True)
