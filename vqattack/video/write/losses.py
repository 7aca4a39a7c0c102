"""What a written video can lack, and what its reader can be told instead."""

from collections.abc import Collection
from enum import Enum

from vqattack.planes import Orientation
from vqattack.video.traits import UNTAGGED, Traits


class Loss(Enum):
    RANGE = "the colour range"
    MATRIX = "the colour matrix"
    COLOUR_TAGS = "the colour tags"
    SITING = "the chroma siting"
    ASPECT = "the pixel aspect"
    FIELD_ORDER = "the field order"
    FIELD_SWITCHES = "which frames are interlaced"
    ROTATION = "the rotation"
    HDR = "the HDR metadata"
    DYNAMIC_HDR = "the dynamic HDR metadata"
    PIXEL_FORMAT = "the pixel format"
    PACKING = "the packing of the samples"
    CHAPTERS = "the chapters"


BEYOND_ENCODERS = {Loss.ROTATION, Loss.DYNAMIC_HDR, Loss.CHAPTERS}
"""What no other encoder would keep in the same container."""
OF_COLOUR = {
    Loss.RANGE,
    Loss.MATRIX,
    Loss.SITING,
    Loss.FIELD_ORDER,
    Loss.FIELD_SWITCHES,
    Loss.PACKING,
}
"""What turns the same samples into other RGB."""
# FFmpeg's names for the usual values; it takes the others as numbers.
_COLOUR_TAGS = {
    "colorspace": {1: "bt709", 5: "bt470bg", 6: "smpte170m", 9: "bt2020nc"},
    "color_primaries": {1: "bt709", 5: "bt470bg", 6: "smpte170m", 9: "bt2020"},
    "color_trc": {1: "bt709", 6: "smpte170m", 16: "smpte2084", 18: "arib-std-b67"},
}
_FIELD_ORDERS = {None: "progressive", 2: "tt", 3: "bb"}


def lost_between(source: Traits, copy: Traits) -> list[Loss]:
    mine, theirs = source.layout, copy.layout
    colour = {
        Loss.RANGE: mine.full_range == theirs.full_range,
        Loss.MATRIX: mine.luma_weights == theirs.luma_weights,
        Loss.COLOUR_TAGS: all(
            getattr(source, tag) in (0, UNTAGGED, getattr(copy, tag)) for tag in _COLOUR_TAGS
        ),
        Loss.SITING: source.needed_siting in (None, copy.siting or "center"),
    }
    others = {
        Loss.ASPECT: abs(source.aspect / copy.aspect - 1) < 1e-3,
        Loss.FIELD_ORDER: source.field_order == copy.field_order,
        Loss.ROTATION: mine.orientation == theirs.orientation,
        Loss.HDR: source.mastering in (None, copy.mastering)
        and source.light_level in (None, copy.light_level),
        Loss.DYNAMIC_HDR: copy.dynamic_hdr or not source.dynamic_hdr,
        Loss.PIXEL_FORMAT: source.pixel_format == copy.pixel_format,
    }
    # A change of colour model is one of pixel format, and takes the colour's tags with it.
    checks = colour | others if mine.colour == theirs.colour else others
    return [loss for loss, kept in checks.items() if not kept]


def reading_options(meant: Traits, found: Traits, packing: str | None) -> list[str]:
    """Return the options that make ffmpeg read a file with the traits `found` as `meant`."""
    lost, options = lost_between(meant, found), []
    if Loss.RANGE in lost:
        options.append(f"-color_range {'pc' if meant.layout.full_range else 'tv'}")
    for tag, names in _COLOUR_TAGS.items():
        if (value := getattr(meant, tag)) not in (0, UNTAGGED, getattr(found, tag)):
            options.append(f"-{tag} {names.get(value, value)}")
    if Loss.SITING in lost:
        options.append(f"-chroma_sample_location {meant.needed_siting}")
    if Loss.FIELD_ORDER in lost:
        options.append(f"-field_order {_FIELD_ORDERS[meant.field_order]}")
    turn = meant.layout.orientation if Loss.ROTATION in lost else Orientation()
    filters = {
        f"format={packing}": packing,
        "transpose": turn.transpose,
        "vflip": turn.flip_rows,
        "hflip": turn.flip_columns,
    }
    chain = ",".join(name for name, needed in filters.items() if needed)
    return [*options, f"-vf {chain}"] if chain else options


def in_words(lost: Collection[Loss], tags: Collection[str] = ()) -> str:
    named = [f"the tags {', '.join(tags)}"] if tags else []
    return ", ".join([*(loss.value for loss in lost), *named])
