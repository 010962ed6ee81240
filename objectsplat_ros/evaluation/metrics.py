"""Every figure that an evaluation shows, in order. docs/evaluation.md defines them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

HIGH, LOW, NEITHER = 1, -1, 0


class Metric(NamedTuple):
    group: str
    name: str  # its key in eval.json
    title: str
    better: int
    decimals: int = 3


METRICS = (
    Metric("Surface", "fscore", "F-score", HIGH),
    Metric("Surface", "precision", "Precision", HIGH),
    Metric("Surface", "recall", "Recall", HIGH),
    Metric("Surface", "chamfer_m", "Chamfer (m)", LOW, 4),
    Metric("Surface", "cloud_precision", "Cloud precision", HIGH),
    Metric("Depth", "abs_err_m", "Abs err (m)", LOW, 4),
    Metric("Depth", "acc_2cm", "Acc at 2 cm", HIGH),
    Metric("Depth", "acc_5cm", "Acc at 5 cm", HIGH),
    Metric("Depth", "acc_10cm", "Acc at 10 cm", HIGH),
    Metric("Depth", "coverage", "Coverage", HIGH),
    Metric("Objects", "instances", "True instances", NEITHER, 0),
    Metric("Objects", "miou", "mIoU", HIGH),
    Metric("Objects", "pq", "PQ", HIGH),
    Metric("Unseen views", "psnr_db", "PSNR (dB)", HIGH, 2),
    Metric("Unseen views", "miou_2d", "2D mIoU", HIGH),
    Metric("Unseen views", "boundary_iou", "Boundary IoU", HIGH),
    Metric("Grid", "false_free", "False free", LOW, 4),
    Metric("Grid", "false_occupied", "False occupied", LOW, 4),
    Metric("Grid", "free_found", "Free found", HIGH),
    Metric("Grid", "route_open", "Route open", HIGH),
    Metric("Cost", "seconds", "Time (s)", LOW, 1),
    Metric("Cost", "cpu_seconds", "CPU time (s)", LOW, 1),
    Metric("Cost", "latency_median_s", "Latency, median (s)", LOW, 2),
    Metric("Cost", "latency_p95_s", "Latency, 95% (s)", LOW, 2),
    Metric("Cost", "peak_memory_mb", "Peak memory (MB)", LOW, 0),
)


def table_rows(runs: Sequence[Mapping[str, Any]]) -> Iterator[tuple[Metric, list[str]]]:
    """Each metric that some run has, with every run's value as text."""
    for metric in METRICS:
        values = [run["metrics"].get(metric.name) for run in runs]
        if any(value is not None for value in values):
            yield metric, ["-" if v is None else f"{v:.{metric.decimals}f}" for v in values]


def text_table(runs: Sequence[Mapping[str, Any]]) -> str:
    rows = [("", [f"run {number}" for number in range(1, len(runs) + 1)])]
    rows += [(metric.title, cells) for metric, cells in table_rows(runs)]
    lines = [f"run {number}: {run['name']}" for number, run in enumerate(runs, 1)]
    lines += [f"{title:<20}" + "".join(f"{cell:>9}" for cell in cells) for title, cells in rows]
    return "\n".join(lines)
