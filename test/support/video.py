"""Really encoded video, in the messages that carry it."""

from fractions import Fraction

import av
import numpy as np

from objectsplat_ros.recordings.bag_writer import build, compressed_message, header

KEY_INTERVAL = 6


def encode(pictures, encoder="libx264", b_frames=0, more=""):
    """The index of each packet's picture and its bytes, in the order of decoding."""
    context = av.CodecContext.create(encoder, "w")
    form = "rgb24" if pictures[0].ndim == 3 else "yuv420p"
    frames = [av.VideoFrame.from_ndarray(pixels, form) for pixels in pictures]
    context.width, context.height = frames[0].width, frames[0].height
    context.pix_fmt, context.time_base, context.thread_count = "yuv420p", Fraction(1, 30), 1
    options = f"keyint={KEY_INTERVAL}:scenecut=0:bframes={b_frames}:b-adapt=0:crf=12{more}"
    options += ":log-level=none:pools=none:open-gop=0" if encoder == "libx265" else ""
    context.options = {f"{encoder[3:]}-params": options}
    packets = []
    for index, frame in enumerate(frames):
        frame.pts = index
        packets += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + context.encode(None)]


def packet_message(kind, stamp_ns, frame_id, encoding, data):
    if kind == "CompressedImage":
        return compressed_message(stamp_ns, frame_id, encoding, data)
    head, data = header(stamp_ns, frame_id), np.frombuffer(data, np.uint8)
    if kind == "CompressedVideo":
        fields = {"timestamp": head.stamp, "frame_id": frame_id, "format": encoding}
        return build("foxglove_msgs/CompressedVideo", data=data, **fields)
    unused = {"width": 0, "height": 0, "pts": 0, "flags": 0, "is_bigendian": False}
    fields = {"header": head, "encoding": encoding, "data": data}
    return build("ffmpeg_image_transport_msgs/FFMPEGPacket", **fields, **unused)
