"""Telling from a container's own structure that its end is missing."""

import io
import re
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import av

from vqattack.video.read.file import KEPT_BYTES, InputFile

_TS_PACKET_SIZES = (188, 192, 204)
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF_HEADER = re.compile(rb"\x06\x0e\x2b\x34.{9}\x02..(?:\x83...|[\0-\x7f]).{24}(.{8})", re.DOTALL)
_PROGRAM_START_CODE = re.compile(rb"\0\0\x01[\xba-\xff]")
_OGG_LAST_PAGE = 4
_NUT_SYNCPOINT, _NUT_INDEX = bytes.fromhex("4e4be4adeeca4569"), bytes.fromhex("4e58dd672f23e64e")


def is_cut(demuxer: str, file: InputFile, last_packet: range) -> bool:
    """Judge a file that was read to its end. `last_packet` is where that lay, in bytes."""
    match demuxer:
        case "yuv4mpegpipe":
            return last_packet.stop < file.size
        case "mpegts":
            return all((file.size - last_packet.start) % size for size in _TS_PACKET_SIZES)
        case "avi":  # One that was written to a pipe has a placeholder for its length.
            return file.size < int.from_bytes(file.head[4:8], "little") + 8 < 2**32
        case "asf":
            properties = file.head.partition(_ASF_FILE_PROPERTIES)[2]
            live = int.from_bytes(properties[72:73]) & 1
            return not live and file.size < int.from_bytes(properties[24:32], "little")
        case "mxf" if footer := _MXF_HEADER.match(file.head):
            return file.size <= int.from_bytes(footer[1])
        case "flv":  # Each tag ends with its own length, header included.
            length = int.from_bytes(file.tail()[-4:])
            stated = file.part(max(file.size - 3 - length, 0), 3)
            return bool(stated) and length - int.from_bytes(stated) not in (10, 11)
        case "gif":
            return file.tail()[-1:] not in b";\0"
        case "mov":
            return _ends_inside_fragment(file)
        case "mpeg":
            return _ends_inside_program_packet(file.tail())
        case "nut":
            return _ends_inside_nut_frame(file)
        case "ogg":
            return _lacks_last_page(file.tail())
    return False


def _ends_inside_fragment(file: InputFile) -> bool:
    position, kinds = 0, [b""]
    while len(header := file.part(position, 16)) >= 8:
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if size < 8:  # The box runs to the end, wherever that is.
            return False
        position += size
        kinds.append(header[4:8])
    cut_data = b"moof" in kinds and kinds[-1] == b"mdat" and position > file.size
    return cut_data or (kinds[-1] == b"moof" and position + 8 > file.size)


def _ends_inside_program_packet(tail: bytes) -> bool:
    position = 0
    while code := _PROGRAM_START_CODE.search(tail, position):
        length = int.from_bytes(tail[code.end() : code.end() + 2])
        position = code.end() + (8 if code[0].endswith(b"\xba") else 2 + length)
    return position > len(tail)


def _ends_inside_nut_frame(file: InputFile) -> bool:
    """FFmpeg shortens such a frame in silence, so see if it would have taken one more byte."""
    headers, found, _ = file.head.partition(_NUT_SYNCPOINT)
    index = file.size - int.from_bytes(file.tail()[-12:-4])
    if not found or (index > 0 and file.part(index, 8) == _NUT_INDEX):
        return False
    start = max(file.size - KEPT_BYTES, len(headers))
    ending = headers + file.part(start, file.size - start)
    return _packet_bytes(ending + b"\0") > _packet_bytes(ending)


def _packet_bytes(nut: bytes) -> int:
    total = 0
    pipe: Any = SimpleNamespace(read=io.BytesIO(nut).read)  # In a file, an index would be sought.
    with suppress(av.FFmpegError), av.open(pipe, "r", "nut", metadata_errors="ignore") as container:
        for packet in container.demux():
            total += packet.size
    return total


def _lacks_last_page(tail: bytes) -> bool:
    _, found, page = tail.rpartition(b"OggS\0")
    if not found:
        return False
    if len(page) < 22:
        return True
    data = 22 + page[21]  # After the header come the lengths of its segments.
    return len(page) < data + sum(page[22:data]) or not page[0] & _OGG_LAST_PAGE
