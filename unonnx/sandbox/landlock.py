"""Limit the files that this process and its children can open (Linux 5.13 and later)."""

import os
import stat
import struct
import sys
from collections.abc import Iterable

from unonnx.sandbox.libc import call

# The numbers are the same on every architecture. The flags are those of linux/landlock.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _RULE_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_FILE = 1 << 4, 1 << 5, 1 << 7, 1 << 8
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

LIST = _READ_DIR
READ = _EXECUTE | _READ_FILE | _READ_DIR
OVERWRITE = READ | _WRITE_FILE | _TRUNCATE
# Links and pipes are left out: the worker, which is not confined, opens these files afterwards.
WRITE = OVERWRITE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _MOVE

# Version 1 refuses every move between folders, which compilers can't do without.
FILES_SINCE = 2
SIGNALS_SINCE = 6


def version() -> int:
    """The kernel's version of Landlock, or 0 if it has none."""
    if sys.platform != "linux":
        return 0
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(rules: Iterable[tuple[str, int]]) -> None:
    """Allow only the given access to each path and to what is below it."""
    known = version()
    handled = (_TRUNCATE << 1 if known >= 3 else _TRUNCATE) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if known >= SIGNALS_SINCE else 0
    attributes = struct.pack("=QQQ", handled, 0, scopes)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in rules:
        try:
            target = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        applicable = handled if stat.S_ISDIR(os.fstat(target).st_mode) else handled & _OF_FILES
        rule = struct.pack("=Qi", access & applicable, target)
        call("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(target)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
