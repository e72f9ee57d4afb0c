import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path

import pytest

from pbppl import InputError, load
from pbppl.cli.outputs import Folder
from pbppl.results.storage.writing import write_atomically, write_folder
from support import ROOT

OLD = {"policy.csv": b"old policy", "report.html": b"old report"}
NEW = {"policy.csv": b"new policy", "report.html": b"new report", "fit.nc": b"new fit"}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def before_call(monkeypatch, name, number, action):
    """Run `action` just before that call, counted from 0, of a function of `os`."""
    function = getattr(os, name)
    calls = count()

    def patched(*arguments):
        if next(calls) == number:
            action()
        return function(*arguments)

    monkeypatch.setattr(os, name, patched)


def failing(number):
    def fail():
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(("name", "number"), [*(("fsync", i) for i in range(4)), *(("replace", i) for i in range(7))])
def test_a_failure_at_any_point_leaves_the_old_folder(name, number, tmp_path, monkeypatch):
    Folder(tmp_path, OLD).write(OLD)
    (tmp_path / "mine.txt").write_text("mine")
    before = contents(tmp_path)
    before_call(monkeypatch, name, number, failing(errno.ENOSPC))
    with pytest.raises(InputError, match="Free some space"):
        Folder(tmp_path, NEW).write(NEW)
    assert contents(tmp_path) == before
    Folder(tmp_path, NEW).write(NEW)
    assert contents(tmp_path).keys() == {*NEW, "mine.txt", ".pbppl.json"}


@pytest.mark.parametrize("number", range(7))
def test_a_killed_process_leaves_no_mixture_and_the_next_run_tidies_up(number, tmp_path, monkeypatch):
    folder = tmp_path / "out"
    Folder(folder, OLD).write(OLD)
    left = {}
    before_call(monkeypatch, "replace", number, lambda: left.update(contents(folder)))
    Folder(folder, NEW).write(NEW)
    assert len({left[name][:3] for name in NEW if name in left}) <= 1
    killed = tmp_path / "killed"
    killed.mkdir()
    write_folder(killed, left)
    Folder(killed, NEW).write(NEW)
    assert contents(killed) == contents(folder)


@pytest.mark.parametrize("number", range(5))
def test_ctrl_c_just_after_any_move_leaves_the_old_files(number, tmp_path, monkeypatch):
    write_folder(tmp_path, OLD)
    replace = os.replace
    calls = count()

    def interrupted(*arguments):
        replace(*arguments)
        if next(calls) == number:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, NEW)
    assert contents(tmp_path) == OLD


@pytest.mark.skipif(sys.platform == "win32", reason="A folder can't be locked there.")
@pytest.mark.parametrize("number", range(4))
def test_a_second_run_into_a_folder_waits_for_the_first(number, tmp_path, monkeypatch):
    later = dict.fromkeys(NEW, b"later")
    with ThreadPoolExecutor(1) as pool:
        runs = []

        def start():
            runs.append(pool.submit(lambda: Folder(tmp_path, ()).write(later)))
            wait(runs, timeout=0.1)

        before_call(monkeypatch, "replace", number, start)
        Folder(tmp_path, NEW).write(NEW)
        runs[0].result()
    assert contents(tmp_path).items() >= later.items()
    assert len(contents(tmp_path)) == 4
    Folder(tmp_path, NEW).write(NEW)


def test_a_failure_leaves_no_new_folder(tmp_path, monkeypatch):
    before_call(monkeypatch, "fsync", 2, failing(errno.EIO))
    with pytest.raises(InputError, match="report.html can't be written"):
        Folder(tmp_path / "a" / "b", NEW).write(NEW)
    assert not contents(tmp_path)


def test_files_of_rows_are_private_and_named(tmp_path, capsys):
    def modes():
        Folder(tmp_path, NEW).write(NEW)
        return [(tmp_path / name).stat().st_mode & 0o777 for name in NEW]

    (tmp_path / "usual").touch()
    usual = (tmp_path / "usual").stat().st_mode & 0o777
    assert modes() == [0o600, usual, 0o600]
    assert "alone: policy.csv, fit.nc." in capsys.readouterr().err
    (tmp_path / "policy.csv").chmod(0o640)
    (tmp_path / "fit.nc").chmod(0o644)
    assert modes() == [0o640, usual, 0o600]


def test_a_file_that_is_edited_during_the_run_is_kept(tmp_path):
    Folder(tmp_path, OLD).write(OLD)
    folder = Folder(tmp_path, NEW)
    (tmp_path / "policy.csv").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        folder.write(NEW)


def test_threads_keep_their_own_content(tmp_path):
    files = {f"{i}.nc": bytes([i]) * 100_000 for i in range(32)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: write_atomically(tmp_path / name, files[name]), files))
    assert contents(tmp_path) == files


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_permissions_and_links_are_kept(mode, tmp_path):
    file = tmp_path / "private"
    file.write_text("old")
    file.chmod(mode)
    os.utime(file, (0, 0))
    (tmp_path / "link").symlink_to(file)
    write_atomically(tmp_path / "link", b"first")
    write_folder(tmp_path, {"link": b"second"})
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"second", mode)
    assert file.stat().st_mtime > 0
    assert (tmp_path / "link").is_symlink()


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "new", b"")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize(
    ("number", "mend"), [(errno.EACCES, "permissions"), (errno.EFBIG, "ulimit"), (errno.EROFS, "another disk")]
)
def test_the_mend_fits_the_cause(number, mend, tmp_path, monkeypatch):
    before_call(monkeypatch, "fsync", 0, failing(number))
    with pytest.raises(InputError, match=mend):
        write_atomically(tmp_path / "fit.nc", b"")
    assert not contents(tmp_path)


def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(InputError, match="Name a file"):
            write_atomically(path, b"")


def test_a_folder_that_cannot_be_read_is_refused(tmp_path, monkeypatch):
    def denied(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(Path, "read_bytes", denied)
    with pytest.raises(InputError, match="can't be read: Permission denied. Change the permissions"):
        Folder(tmp_path, NEW)


def test_a_damaged_save_gives_a_message_and_nothing_else(tmp_path, monkeypatch):
    unraised = []
    monkeypatch.setattr(sys, "unraisablehook", unraised.append)
    content = (ROOT / "tests" / "releases" / "v0_1_0" / "tied.nc").read_bytes()
    for start in (20, 60, 100, 200, len(content) - 2000):
        (tmp_path / "fit.nc").write_bytes(content[:start] + b"\xff" * 2000 + content[start + 2000 :])
        with pytest.raises(InputError, match="damaged"):
            load(tmp_path / "fit.nc")
    assert not unraised
