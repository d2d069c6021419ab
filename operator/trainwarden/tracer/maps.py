"""The keys and values of the maps in trace.bpf.c. Times are in nanoseconds."""

from ctypes import Structure, c_char, c_uint8, c_uint32, c_uint64


class Id(Structure):
    _fields_ = (("value", c_uint32),)


class Number(Structure):
    _fields_ = (("value", c_uint64),)


class Flag(Structure):
    _fields_ = (("value", c_uint8),)


class Session(Structure):
    _fields_ = tuple((name, c_uint64) for name in ("start", "mount_namespace", "dropped", "files"))


class ReadKey(Structure):
    _fields_ = (("inode", c_uint64), ("mount", c_uint32), ("pid", c_uint32), ("access", c_uint64))


class Thread(Structure):
    _fields_ = (
        *(("running", c_uint64), ("runnable", c_uint64 * 3), ("blocked", c_uint64)),
        *((name, c_uint64) for name in ("since", "unsampled", "read_start", "fault_address", "fault_time")),
        ("file", ReadKey),
        *((name, c_uint32) for name in ("pid", "tid", "parent")),
        *((name, c_uint32) for name in ("state", "wakeup", "waker", "descriptor", "is_faulting")),
        ("name", c_char * 16),
    )


class WaitKey(Structure):
    _fields_ = (("stack", c_uint64), ("thread", c_uint32), ("waker", c_uint32), ("wakeup", c_uint64))


class Stack(Structure):
    _fields_ = (("frames", c_uint64 * 40),)


class Reads(Structure):
    _fields_ = tuple((name, c_uint64) for name in ("count", "bytes", "time", "slowest"))


class FileReads(Structure):
    _fields_ = (("reads", Reads), ("is_whole_path", c_uint64), ("names", c_char * 64 * 4))


class CallKey(Structure):
    _fields_ = (("thread", c_uint32), ("function", c_uint32))


class Calls(Structure):
    _fields_ = (("count", c_uint64), ("timed", c_uint64), ("time", c_uint64))


class CodeAddress(Structure):
    _fields_ = (("address", c_uint64), ("owner", c_uint64))


class Symbol(Structure):
    _fields_ = (("address", c_uint64), ("name", c_char * 96))
