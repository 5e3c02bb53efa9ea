"""Refuse the system calls that reach the network, other processes, or out of the process group."""

import ctypes
import errno
import os
import struct
import sys

from unonnx.sandbox.libc import call

# The audit number of each architecture, and its column in the tables below.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_REFUSED = {
    # A ring makes its calls unseen by this filter.
    "io_uring_setup": (425, 425),
    # A job is stopped by killing its process group, so nothing may leave that.
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "unshare": (272, 97),
    "bpf": (321, 280),
    "keyctl": (250, 219),
    # Landlock sees this one only since Linux 6.2.
    "truncate": (76, 45),
}
_SOCKET, _SOCKETPAIR, _CONNECT, _PRLIMIT = (41, 198), (53, 199), (42, 203), (302, 261)
_X32_CALLS = 0x40000000
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 1, 5, 0xF

_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
# Classic BPF, and the offsets in the `seccomp_data` that it reads.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)


_ALLOW = _step(_RETURN, 0x7FFF0000)
_REFUSE = _step(_RETURN, 0x00050000 | errno.EPERM)
# CUDA looks for the socket of an MPS daemon, and this is what it is told where there is none.
_NOT_FOUND = _step(_RETURN, 0x00050000 | errno.ENOENT)

# Rust starts programs over such sockets and CUDA opens one. Without `connect` they lead nowhere,
# whereas a datagram socket can send to any path.
_ONLY_LOCAL_STREAMS = [
    _step(_LOAD, _FIRST_ARGUMENT),
    _step(_IF_EQUAL, _AF_UNIX, skip_if_false=4),
    _step(_LOAD, _SECOND_ARGUMENT),
    _step(_AND, _SOCK_TYPE_MASK),
    _step(_IF_EQUAL, _SOCK_STREAM, skip_if_true=2),
    _step(_IF_EQUAL, _SOCK_SEQPACKET, skip_if_true=1),
    _REFUSE,
    _ALLOW,
]
_ONLY_ITSELF = [_step(_LOAD, _FIRST_ARGUMENT), _step(_IF_EQUAL, 0, skip_if_true=1), _REFUSE, _ALLOW]


def available() -> bool:
    if sys.platform != "linux" or os.uname().machine not in _ARCHITECTURES or sys.maxsize < 2**32:
        return False
    try:
        # A kernel with filters faults on the missing program, and one without rejects the mode.
        call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, None, 0, 0)
    except OSError as error:
        return error.errno == errno.EFAULT
    return False


def restrict() -> None:
    architecture, column = _ARCHITECTURES[os.uname().machine]
    steps = [
        _step(_LOAD, _ARCHITECTURE),
        _step(_IF_EQUAL, architecture, skip_if_true=1),
        _REFUSE,
        _step(_LOAD, _NUMBER),
        _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1),
        _REFUSE,
    ]
    rules = dict.fromkeys(_REFUSED.values(), (_REFUSE,)) | {
        _SOCKET: tuple(_ONLY_LOCAL_STREAMS),
        _SOCKETPAIR: tuple(_ONLY_LOCAL_STREAMS),
        _CONNECT: (_NOT_FOUND,),
        _PRLIMIT: tuple(_ONLY_ITSELF),
    }
    for numbers, rule in rules.items():
        steps += [_step(_IF_EQUAL, numbers[column], skip_if_false=len(rule)), *rule]
    steps.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("@HP", len(steps), ctypes.addressof(code))
    call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0)
