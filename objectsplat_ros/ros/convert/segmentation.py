"""What the mapper and the segmenter send each other."""

import array

import cv2
import numpy as np

from objectsplat_ros.core.frames import Detection, MaskRequest, Masks
from objectsplat_ros.errors import UserError
from objectsplat_ros.ros.convert.common import fill
from objectsplat_ros.srv import Segment


def request_message(request: MaskRequest) -> Segment.Request:
    message = Segment.Request(stamp_ns=int(request.stamp_ns), window=list(request.window))
    bgr = cv2.cvtColor(request.color, cv2.COLOR_RGB2BGR)
    fill(message.color, cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 95])[1])
    fill(message.known_ids, _encode_ids(request.known_ids))
    fill(message.wanted_embeddings, request.wanted_embeddings)
    return message


def read_request(message: Segment.Request) -> MaskRequest:
    color = cv2.cvtColor(_decode(message.color, channels=3), cv2.COLOR_BGR2RGB)
    known_ids = _decode(message.known_ids, channels=4).view("<u4")[..., 0]
    left, top, right, bottom = map(float, message.window)
    if not (0 <= left <= right - 0.1 <= 0.9 and 0 <= top <= bottom - 0.1 <= 0.9):
        raise UserError("The window is not a part of the image. Send 0, 0, 1, 1 for all of it.")
    wanted = tuple(message.wanted_embeddings)
    return MaskRequest(message.stamp_ns, color, known_ids, wanted, (left, top, right, bottom))


def fill_response(response: Segment.Response, masks: Masks) -> None:
    fill(response.numbers, _encode_ids(masks.numbers))
    fill(response.embedded_numbers, list(masks.embeddings))
    fill(response.embeddings, list(masks.embeddings.values()))
    found = masks.detections.values()
    fill(response.detected_numbers, list(masks.detections))
    fill(response.scores, [each.score for each in found])
    fill(response.descriptors, [each.descriptor for each in found])


def read_response(stamp_ns: int, response: Segment.Response) -> Masks:
    numbers = _decode(response.numbers, channels=4).view("<i4")[..., 0]
    embedded, detected = response.embedded_numbers, response.detected_numbers
    embeddings = dict(zip(embedded, _rows(response.embeddings, len(embedded)), strict=False))
    found = map(Detection, response.scores, _rows(response.descriptors, len(detected)))
    detections = dict(zip(detected, found, strict=False))
    return Masks(stamp_ns, numbers, embeddings=embeddings, detections=detections)


def _rows(values: array.array, count: int) -> np.ndarray:
    return np.reshape(values, (count or 1, -1))


def _encode_ids(ids: np.ndarray) -> np.ndarray:
    return cv2.imencode(".png", np.ascontiguousarray(ids, "<u4")[..., None].view(np.uint8))[1]


def _decode(data: array.array, channels: int) -> np.ndarray:
    image = cv2.imdecode(np.asarray(data), cv2.IMREAD_UNCHANGED) if data else None
    if image is None or image.shape[2:] != (channels,) or image.dtype != np.uint8:
        raise UserError(f"Expected an 8-bit image of {channels} channels; see srv/Segment.srv.")
    return image
