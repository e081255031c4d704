"""What each call on {out} amounts to: the start of a change, more bytes of one, or its end."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from unscathed.core.marks import ANNOUNCING
from unscathed.execution.guarding.calls import LOOKUPS, Call
from unscathed.execution.guarding.out_log import OutLog
from unscathed.execution.guarding.seccomp import GO_ON, Deciding
from unscathed.execution.guarding.storage.crash_states import CrashRecorder
from unscathed.execution.guarding.storage.file_log import (
    SNIFFED_BYTES,
    Change,
    is_binary,
    size_and_kind,
)
from unscathed.execution.guarding.storage.injector import StorageInjector, Write, is_aimed_at
from unscathed.execution.guarding.storage.mappings import mapped_files
from unscathed.execution.guarding.storage.processes import JobProcess
from unscathed.execution.guarding.storage.s3_requests import S3Request, mirror_of

# Logs, though they are binary.
_BINARY_LOGS = (".tfevents.", ".wandb")


@dataclass
class Operations:
    """Those of one process. The injector is that of the fault for which it waits."""

    process: JobProcess
    out: str
    log: OutLog
    injector: StorageInjector | None
    crashes: CrashRecorder

    def call(self, call: Call, paths: list[str]) -> Deciding:
        if call.op in LOOKUPS or call.only_reads:
            return (yield from self._look_up(call, paths[0]))
        if call.op != "write":
            yield from self.notice_mappings()
        match call.op:
            case "open":
                return (yield from self._open(call, paths[0]))
            case "write" | "truncate" if os.path.isfile(paths[0]):
                return (yield from self._write(call, paths[0]))
            case "rename" | "remove" | "link" | "mkdir":
                return (yield from self._change_name(call, paths[0], paths[-1]))
            case "map" if os.path.isfile(paths[0]):
                if not self.process.mappings.add(paths[0], call.process, call.thread):
                    self.log.note("map", paths[0])
            case "sync":
                self._sync(paths[0])
            case "sync_mapping":
                for addresses, path in mapped_files(call.thread).items():
                    if call.address in addresses:
                        self._sync(path)
            case "sync_all":
                self.log.note("sync_all", self.out)
        return GO_ON

    def request(self, call: Call, request: S3Request) -> Deciding:
        """An object appears whole or not at all, so a write to it has no bytes to count."""
        path = mirror_of(self.out, request.key)
        change = Change(request.op, path, call.process, call.thread, is_object=True)
        if request.op == "read":
            return (yield from self._read(change))
        reply = yield from self._begin(change)
        if request.op in ("write", "remove"):
            self.log.keep(path)
        if request.op == "write":
            self.log.note("open", path, t=change.t, empties=True, appends=False)
            self._note_write(change, offset=0)
        return reply

    def notice_mappings(self) -> Iterator[None]:
        """The bytes are already in the file, so a fault takes some of them back."""
        for mapping in self.process.mappings.changed():
            self.process.files.end_write(mapping.path)
            change = Change("write", mapping.path, mapping.pid, mapping.thread)
            change.is_binary, size = is_binary(mapping.content[:SNIFFED_BYTES]), mapping.size()
            self.process.begin(change)
            faults = [*self.crashes.points, *([self.injector.fault] if self.injector else [])]
            if is_struck := any(is_aimed_at(fault, self.process, change) for fault in faults):
                mapping.keep_only(0)
            self.crashes.before_change(self.process, change)
            yield from self._offer(change)
            yield from self._add(change, Write(size, mapping.keep_only, can_fail=False))
            if is_struck:
                mapping.keep_only(size)
            self._note_write(change, offset=0)
            self.process.files.finish(change)

    def _look_up(self, call: Call, path: str) -> Deciding:
        reply = self.injector.before_lookup(self.process, call, path) if self.injector else GO_ON
        if reply != GO_ON or call.op != "open":
            return reply
        return (yield from self._read(Change("read", path, call.process, call.thread)))

    def _read(self, change: Change) -> Deciding:
        if not os.path.isfile(change.path):
            return GO_ON
        self.log.note("read", change.path)
        if self.process.files.read(change, self.process.updates):
            self.process.record("read", path=change.name)
        elif not change.is_object:
            return GO_ON
        return (yield from self._offer(change))

    def _open(self, call: Call, path: str) -> Deciding:
        flags, exists = call.flags, os.path.isfile(path)
        empties, appends = bool(flags & os.O_TRUNC), bool(flags & os.O_APPEND)
        is_made = bool(flags & os.O_CREAT) and not os.path.lexists(path)
        change, reply = Change("write", path, call.process, call.thread), GO_ON
        if flags & ANNOUNCING == ANNOUNCING and _has_folder(path):
            change.is_announced = True
            return (yield from self._begin_write(change))
        if not (exists and not flags & os.O_EXCL) and not (is_made and _has_folder(path)):
            return GO_ON
        if (announced := self.process.files.write_to(path)) and announced.is_announced:
            change, announced.is_announced = announced, False
        elif (empties or is_made) and not appends and not _is_binary_log(path):
            reply = yield from self._begin_write(change)
        elif flags & os.O_RDWR and not empties:
            reply = yield from self._look_up(call, path)
        if reply == GO_ON:
            if empties:
                self.log.keep(path, in_place=True)
            self.log.note("open", path, t=change.t, empties=empties, appends=appends)
        return reply

    def _write(self, call: Call, path: str) -> Deciding:
        is_cut, files = call.op == "truncate", self.process.files
        offset = call.size if is_cut else call.offset
        change = files.write_to(path)
        if not change or not change.size:
            sniffed = b"" if is_cut else call.head(SNIFFED_BYTES)
            size, has_binary = size_and_kind(path)
            has_binary = has_binary or is_binary(sniffed)
        if not change:
            # More text at the end of a file that is already there is a row of a log.
            is_row = not is_cut and not has_binary and offset >= size
            change = Change("append" if is_row else "write", path, call.process, call.thread)
            if _is_binary_log(path):
                self._note_write(change, offset)
                return GO_ON
            if (reply := (yield from self._begin(change))) != GO_ON:
                return reply
        if is_cut:
            self.log.keep(path, in_place=True)
        else:
            change.is_binary = change.is_binary or (not change.size and has_binary)
            write = Write(call.size, call.write_only, appends=call.appends)
            if (reply := (yield from self._add(change, write))) != GO_ON:
                return reply
        self._note_write(change, offset)
        if not is_cut and call.is_synchronous:
            self.log.note("sync", path)
        return GO_ON

    def _change_name(self, call: Call, source: str, path: str) -> Deciding:
        is_moved_out = not path.startswith(f"{self.out}/")
        op, path = ("remove", source) if is_moved_out else (call.op, path)
        if (is_moved_out and call.op != "rename") or _changes_nothing(op, source, path):
            return GO_ON
        if op == "rename":
            self.process.files.end_write(source)
        change = Change(op, path, call.process, call.thread, source if op == "rename" else None)
        size, change.is_binary = size_and_kind(source) if op == "rename" else (0, False)
        if (reply := (yield from self._begin(change))) != GO_ON:
            return reply
        self.process.files.add_bytes(change, size)
        if op == "rename":
            self.process.mappings.move(source, path)
            self.log.note_rename(source, path, pid=change.pid, rank=self.process.rank)
        elif op == "remove":
            self.log.keep(path)
            self.log.note("remove", path)
        return GO_ON

    def _sync(self, path: str) -> None:
        if f"{path}/".startswith(f"{self.out}/"):
            self.log.note("sync", path)
            if (write := self.process.files.write_to(path)) and write.size:
                self.process.files.finish(write)

    def _begin_write(self, change: Change) -> Deciding:
        self.process.files.end_write(change.path)
        return (yield from self._begin(change))

    def _begin(self, change: Change) -> Deciding:
        self.process.begin(change)
        self.crashes.before_change(self.process, change)
        if (reply := (yield from self._offer(change))) != GO_ON:
            self.process.files.fail(change)
        return reply

    def _offer(self, change: Change) -> Deciding:
        if not self.injector:
            return GO_ON
        return (yield from self.injector.before_change(self.process, change))

    def _add(self, change: Change, write: Write) -> Deciding:
        self.crashes.before_write(self.process, change, write)
        reply = GO_ON
        if self.injector:
            reply = yield from self.injector.before_write(self.process, change, write)
        if reply == GO_ON:
            self.process.files.add_bytes(change, write.size)
        else:
            change.size += reply.value or 0
            self.process.files.fail(change)
        return reply

    def _note_write(self, change: Change, offset: int) -> None:
        self.log.note("write", change.path, pid=change.pid, rank=self.process.rank, offset=offset)


def _is_binary_log(path: str) -> bool:
    return any(part in os.path.basename(path) for part in _BINARY_LOGS)


def _has_folder(path: str) -> bool:
    return os.path.isdir(os.path.dirname(path))


def _changes_nothing(op: str, source: str, path: str) -> bool:
    """Whether the kernel will refuse it, as it does each `mkdir` of a folder that is there."""
    if op in ("mkdir", "link"):
        return os.path.lexists(path) or not _has_folder(path)
    return not os.path.lexists(source)
