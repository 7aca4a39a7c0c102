"""Making small videos with PyAV, and reading them as other programs would."""

from fractions import Fraction

import av
import numpy as np

from vqattack.pipeline.demo import landscape

CUES = [(40, 160, "First"), (240, 200, "Second")]


def scene(count, width, height, seed=0):
    """Textured frames with patches of black, white and saturated colour."""
    random = np.random.default_rng(seed)
    grain = random.integers(-20, 21, (height, width, 1))
    corners = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 0, 255), (0, 255, 0), (255, 255, 0)]
    for time in range(count):
        frame = (landscape(5 * time, width, height) + grain).clip(0, 255).astype(np.uint8)
        for index, colour in enumerate(corners):
            frame[: height // 4, index * width // 6 : (index + 1) * width // 6] = colour
        yield frame


def write_video(
    path,
    frames=6,
    size=(64, 48),
    codec="libx264",
    pix_fmt="yuv420p",
    *,
    times=None,
    options=None,
    container=None,
    container_options=None,
    tags=None,
    setup=None,
    audio=None,
    alpha=False,
    seed=0,
):
    """Write a video. `times` are in milliseconds; `setup` may change the container and stream."""
    pictures = list(scene(frames, *size, seed)) if isinstance(frames, int) else frames
    times = times or [40 * index for index in range(len(pictures))]
    steady = str(path).endswith((".avi", ".y4m", ".yuv", ".gif", ".asf", ".mxf"))
    time_base = Fraction(1, 25 if steady else 1000)
    with av.open(str(path), "w", container, container_options=container_options or {}) as output:
        stream = output.add_stream(codec, rate=25, time_base=time_base, options=options or {})
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pix_fmt
        for name, value in (tags or {}).items():
            setattr(stream.codec_context, name, value)
        sound = output.add_stream(audio, rate=48000) if audio else None
        if sound:
            sound.metadata["language"] = "jpn"
        extra = setup(output, stream) if setup else None
        for time, picture in zip(times, pictures, strict=True):
            if alpha:
                picture = np.dstack([picture, picture[::-1, :, 1]])
            frame = av.VideoFrame.from_ndarray(picture, "rgba" if alpha else "rgb24")
            frame = frame.reformat(format=pix_fmt, dst_color_range=(tags or {}).get("color_range"))
            frame.pts, frame.time_base = round(Fraction(time, 1000) / time_base), time_base
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if sound:
            output.mux(tone(sound, times[0], times[-1] + 40))
        output.mux(extra or [])
    return path


def tone(stream, start, end):
    wave = (8000 * np.sin(np.arange(48 * (end - start)) / 17)).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(wave[None], "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = 48000, 48 * start, Fraction(1, 48000)
    return stream.encode(frame) + stream.encode(None)


def add_subtitles(output):
    """Add a SubRip stream, and return its packets."""
    stream = output.add_mux_stream("subrip", time_base=Fraction(1, 1000))
    packets = [av.Packet(text.encode()) for *_, text in CUES]
    for packet, (start, length, _) in zip(packets, CUES, strict=True):
        packet.stream, packet.time_base = stream, Fraction(1, 1000)
        packet.pts, packet.dts, packet.duration = start, start, length
    return packets


def decode(path, **options):
    with av.open(str(path), metadata_errors="replace", **options) as container:
        return list(container.decode(video=0))


def rgb(path, **options):
    return np.stack([frame.to_ndarray(format="rgb24") for frame in decode(path, **options)]).astype(
        int
    )


def milliseconds(path):
    return [round(1000 * frame.time) for frame in decode(path)]


def largest_change(before, after):
    first, second = rgb(before), rgb(after)
    assert first.shape == second.shape
    return int(np.abs(first - second).max())


def audio_frames(path):
    with av.open(str(path)) as container:
        return list(container.decode(audio=0))
