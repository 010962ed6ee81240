"""The report's two charts, as HTML and SVG with no script."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from objectsplat_ros.evaluation.metrics import METRICS

GROWTH_METRICS = ("fscore", "precision", "recall", "miou")
_LEFT, _TOP, _WIDTH, _HEIGHT = 34, 8, 470, 200


def growth_chart(points: Sequence[Mapping[str, float]]) -> str:
    """Scores from 0 to 1 against the time into the bag."""
    end_s = max(points[-1]["bag_seconds"], 1e-3)
    parts, keys = [], []
    for step in range(5):
        y = _TOP + _HEIGHT * (1 - step / 4)
        parts += [
            f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>',
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{step / 4:g}</text>',
        ]
    decade_s = 10 ** math.floor(math.log10(end_s / 2))
    tick_s = next(decade_s * each for each in (1, 2, 5) if end_s / (decade_s * each) < 8)
    parts += [
        f'<text x="{_LEFT + _WIDTH * tick * tick_s / end_s:.1f}" y="{_TOP + _HEIGHT + 18}" '
        f'text-anchor="middle">{tick * tick_s:g} s</text>'
        for tick in range(int(end_s / tick_s) + 1)
    ]
    for metric in METRICS:
        if metric.name not in GROWTH_METRICS or metric.name not in points[-1]:
            continue
        values = [(point["bag_seconds"], point[metric.name]) for point in points]
        places = [(_LEFT + _WIDTH * s / end_s, _TOP + _HEIGHT * (1 - v)) for s, v in values]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        dots = "".join(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5">'
            f"<title>{metric.title} {value:.3f} at {seconds:.1f} s</title></circle>"
            for (x, y), (seconds, value) in zip(places, values, strict=True)
        )
        parts.append(f'<g class="{metric.name}"><polyline points="{line}"/>{dots}</g>')
        keys.append(f'<span class="key"><i class="{metric.name}"></i>{metric.title}</span>')
    size = f"{_LEFT + _WIDTH + 24} {_TOP + _HEIGHT + 26}"
    return (
        f'<svg viewBox="0 0 {size}" role="img" aria-label="Quality over time">{"".join(parts)}'
        f'</svg><p class="keys">{"".join(keys)}</p>'
    )


def stage_chart(stage_seconds: Mapping[str, float]) -> str:
    longest_s = max(*stage_seconds.values(), 1e-3)
    rows = (
        f"<tr><th>{escape(stage.replace('_', ' '))}</th>"
        f'<td><div style="width:{100 * seconds / longest_s:.1f}%"></div></td>'
        f"<td>{seconds:.1f} s</td></tr>"
        for stage, seconds in sorted(stage_seconds.items(), key=lambda item: -item[1])
    )
    return f'<table class="stages">{"".join(rows)}</table>'
