"""Open a video through PyAV and decode single frames, reading little of the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

from PIL import Image

from albumevents.errors import UnreadablePhotoError
from albumevents.library.formats.colour import build_icc_profile

if TYPE_CHECKING:  # A library without videos never loads FFmpeg.
    from av.container import InputContainer
    from av.video.frame import VideoFrame
    from av.video.stream import VideoStream

# FFmpeg probes the content, so a playlist named `.mp4` would make it open other files and URLs.
FFMPEG_OPTIONS = {
    "format_whitelist": "asf,avi,flv,matroska,mov,mpeg,mpegts,mpegvideo",
    "protocol_whitelist": "none",
    "max_pixels": "100000000",
    "export_xmp": "1",
}
LONG_SIDE = 1280
DEFAULT_FRAME_RATE = 30
# A frame is blank if the standard deviation of its grey levels is below the minimum.
MIN_GREY_DEVIATION, MAX_INSPECTED_FRAMES = 4, 90
DAMAGED_MESSAGE = "not a video, or a damaged one"


@contextmanager
def open_video(file: BinaryIO) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Open `file`, and yield its container and first video stream.

    Raises `UnreadablePhotoError` if it has no decodable video stream, or if FFmpeg fails in the
    block.
    """
    import av

    if not file.read(1):
        raise UnreadablePhotoError("empty file")
    file.seek(0)
    try:
        with av.open(file, "r", options=FFMPEG_OPTIONS) as container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [
                stream for stream in container.streams.video if not stream.disposition & cover_art
            ]
            if not streams:
                raise UnreadablePhotoError(
                    "has no video stream, only audio"
                    if container.streams.audio
                    else DAMAGED_MESSAGE
                )
            if not streams[0].codec_context:
                raise UnreadablePhotoError("unsupported video codec")
            streams[0].codec_context.thread_count = 1  # Files are decoded in parallel.
            yield container, streams[0]
    except av.FFmpegError:
        raise UnreadablePhotoError(DAMAGED_MESSAGE) from None


def read_video_frame(file: BinaryIO, *, middle: bool, long_side: int = LONG_SIDE) -> Image.Image:
    """Return the first non-blank frame of `file`, scaled to at most `long_side` pixels.

    If `middle` is True, the search starts at the key frame before the midpoint.
    """
    if middle:
        # A truncated file, or one without an index, may still decode from its start.
        with suppress(UnreadablePhotoError), open_video(file) as (container, stream):
            container.seek((container.start_time or 0) + (container.duration or 0) // 2)
            return _decode_first_non_blank_frame(container, stream, long_side)
        file.seek(0)
    with open_video(file) as (container, stream):
        return _decode_first_non_blank_frame(container, stream, long_side)


def _decode_first_non_blank_frame(
    container: "InputContainer", stream: "VideoStream", long_side: int
) -> Image.Image:
    frame: VideoFrame | None = None
    for frame in islice(container.decode(stream), MAX_INSPECTED_FRAMES):
        if (
            frame.reformat(32, 32, "gray", interpolation="AREA").to_ndarray().std()
            >= MIN_GREY_DEVIATION
        ):
            break
    if frame is None:
        raise UnreadablePhotoError(DAMAGED_MESSAGE)
    return _convert_frame(frame, stream, long_side)


def read_video_frames(
    file: BinaryIO, timestamps: Sequence[float], long_side: int
) -> list[Image.Image]:
    """Return the frame nearest to each of the ascending `timestamps`, in seconds from the start.

    Unlike key frames, these show the same instants in every encoding of a video.
    """
    with open_video(file) as (container, stream):
        frames = container.decode(stream)
        if (frame := next(frames, None)) is None:
            raise UnreadablePhotoError(DAMAGED_MESSAGE)
        start_time, images = frame.time or 0.0, []
        half_interval = 0.5 / float(stream.average_rate or DEFAULT_FRAME_RATE)
        for timestamp in timestamps:
            while frame.time is not None and frame.time - start_time < timestamp - half_interval:
                if (next_frame := next(frames, None)) is None:
                    break
                frame = next_frame
            images.append(_convert_frame(frame, stream, long_side))
        return images


def _convert_frame(frame: "VideoFrame", stream: "VideoStream", long_side: int) -> Image.Image:
    """Return `frame` upright, in RGB with square pixels, and at most `long_side` pixels long."""
    display_size = frame.width * float(stream.sample_aspect_ratio or 1), frame.height
    width, height = (
        max(1, round(side * min(1, long_side / max(display_size)))) for side in display_size
    )
    image = Image.fromarray(
        frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray()
    )
    image = image.rotate(frame.rotation, expand=True)
    image.info["icc_profile"] = build_icc_profile(frame.color_primaries, frame.color_trc)
    return image
