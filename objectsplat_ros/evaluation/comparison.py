"""Maps or reads each run, scores it, and writes eval.json and report.html."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation import report
from objectsplat_ros.evaluation.charts import GROWTH_METRICS
from objectsplat_ros.evaluation.geometry import fit_mesh
from objectsplat_ros.evaluation.grid_safety import score_grid
from objectsplat_ros.evaluation.hardware import hardware
from objectsplat_ros.evaluation.instances import score_cloud
from objectsplat_ros.evaluation.model import read_model
from objectsplat_ros.evaluation.recording import find_truth
from objectsplat_ros.evaluation.reference import Reference, load_reference
from objectsplat_ros.evaluation.result import Result, read_result
from objectsplat_ros.evaluation.scene import pack_scene
from objectsplat_ros.evaluation.trial import map_apart, read_states
from objectsplat_ros.evaluation.truth import Truth
from objectsplat_ros.evaluation.views import compare_views
from objectsplat_ros.results.folder import prepare_folder
from objectsplat_ros.settings.load import find
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.settings.tree import Settings

# Shared among the runs, which keeps the page to about 10 MB.
PAGE_TRIANGLES, PAGE_STRIPS, RUN_STRIPS = 480_000, 24, 4


@dataclass(frozen=True)
class Run:
    name: str
    bag: Path
    settings: Settings
    result: Path | None = None  # None: map the bag


@dataclass(frozen=True)
class Options:
    settings: Settings  # for reading the truth, which is the same for every run on a bag
    reference: Path | None
    true_masks: str
    stable_ids: bool
    hold_out: int
    views: int
    far_m: float
    checkpoints: int


def compare(
    runs: Sequence[Run], options: Options, out: Path, log: Callable[[str], object] = print
) -> list[dict[str, Any]]:
    """The runs as eval.json has them. One of several that fails has an `error`, and no more."""
    scorer = _Scorer(options, len(runs), log)
    for run in runs:
        scorer.check(run)
    _prepare(out)
    folders = [run.result or out / f"run-{number}" for number, run in enumerate(runs, 1)]
    for run, folder in zip(runs, folders, strict=True):
        if not run.result:
            prepare_folder(folder)
    summaries, exhibits = [], []
    for number, (run, folder) in enumerate(zip(runs, folders, strict=True), 1):
        log(f"run {number} of {len(runs)}: {run.name}")
        try:
            summary, exhibit = scorer.evaluate(run, folder)
        except UserError as error:
            if len(runs) == 1:
                raise
            log(f"failed: {error}")
            summary, exhibit = {"metrics": {}, "error": str(error)}, None
        summaries.append({"name": run.name, "bag": str(run.bag), "result": str(folder)} | summary)
        exhibits.append(exhibit)
        content = {"format": report.FORMAT, "hardware": hardware(), "runs": summaries}
        _write(out / "eval.json", json.dumps(content, indent=2) + "\n")
        _write(out / "report.html", report.page(summaries, exhibits, hardware()))
    return summaries


class _Scorer:
    def __init__(self, options: Options, runs: int, log: Callable[[str], object]) -> None:
        self._options, self._runs, self._log = options, runs, log
        self._model = read_model(options.reference) if options.reference else None
        self._reference = lru_cache(maxsize=1)(self._load_reference)
        self._truth_settings = cache(self._find_truth)

    def check(self, run: Run) -> None:
        """Refuse now, and not after hours of other runs, what cannot be read."""
        bag_frame = self._truth_settings(run.bag, self._options.settings).input.map_frame
        frame = read_result(run.result).record.map_frame if run.result else ""
        frame = frame or self._truth_settings(run.bag, run.settings).input.map_frame
        if frame != bag_frame:
            raise UserError(
                f"The map of '{run.name}' is in the frame '{frame}', and the truth in "
                f"'{bag_frame}'. Give both the same input.map_frame."
            )

    def evaluate(self, run: Run, folder: Path) -> tuple[dict[str, Any], report.Exhibit]:
        options, reference = self._options, self._reference(run.bag)
        truth = reference.truth
        with TemporaryDirectory(prefix="objectsplat-") as name:
            states = Path(name) if truth and options.checkpoints else None
            if not run.result:
                map_apart(run.bag, run.settings, options.hold_out, folder, states)
            self._log("scoring")
            growth = _growth(truth, states, options.checkpoints) if truth and states else []

        result = read_result(folder)
        record, mesh = result.record, result.mesh
        fit = fit_mesh(truth, mesh.points, mesh.triangles) if truth else None
        scores = fit.scores | _beyond_mesh(truth, result, run.settings) if truth and fit else {}
        if growth:
            final = {name: scores[name] for name in GROWTH_METRICS if name in scores}
            growth.append(_rounded({"bag_seconds": record.bag_seconds} | final))
        strips = min(RUN_STRIPS, max(1, PAGE_STRIPS // self._runs))
        settings = self._truth_settings(run.bag, run.settings)
        views = compare_views(run.bag, settings, result, self._model, strips)
        summary = {
            "metrics": _rounded(scores | views.scores | record.costs),
            "truth": reference.description,
            "views": {"kind": views.kind, "count": views.count},
            "over_time": growth,
            "stage_seconds": record.stage_seconds,
            "device": record.device,
            "warnings": reference.warnings + record.warnings + self._caveats(result, reference),
            "settings": record.settings,
        }
        scene = pack_scene(mesh, reference.route, truth, fit, PAGE_TRIANGLES // self._runs)
        return summary, report.Exhibit(scene, views.strips, record.objects)

    def _find_truth(self, bag: Path, settings: Settings) -> Settings:
        topic = self._options.true_masks or settings.input.masks_topic
        found = find_truth(bag, settings.input, topic, with_depth=self._model is None)
        return replace(settings, input=found.settings)

    def _load_reference(self, bag: Path) -> Reference:
        options = self._options
        settings = self._truth_settings(bag, options.settings)
        reference = load_reference(
            bag, settings, self._model, options.views, options.stable_ids, options.far_m
        )
        for role in ("surface", "instances"):
            self._log(f"{f'true {role}:':<19}{reference.description[role] or 'none'}")
        for warning in reference.warnings:
            self._log(f"warning: {warning}")
        return reference

    def _caveats(self, result: Result, reference: Reference) -> list[str]:
        given = result.record.settings
        return [
            f"The mapper was given the {what} that it is scored against."
            for what, role in (("depth", "surface"), ("masks", "instances"))
            if (topic := reference.description[role]) and topic == given.get(f"input.{what}_topic")
        ]


def _beyond_mesh(truth: Truth, result: Result, settings: Settings) -> dict[str, float]:
    cloud = result.cloud or result.mesh
    scores = score_cloud(truth, cloud.points, cloud.labels)
    if result.grid:
        # A grid answers for the robot that it was made for.
        given = result.record.settings
        band = {
            name: find(f"planning.{name}").parse(given.get(f"planning.{name}", value))
            for name, value in vars(settings.planning).items()
        }
        scores |= score_grid(truth, result.grid, PlanningSettings(**band))
    return scores


def _growth(truth: Truth, states: Path, most: int) -> list[dict[str, float]]:
    points = []
    for clock_s, state in read_states(states, most):
        scores = fit_mesh(truth, state.mesh.vertices, state.mesh.triangles, chamfer=False).scores
        if truth.ids.any():
            scores |= score_cloud(truth, state.cloud["position"], state.cloud["label"])
        kept = {name: scores[name] for name in GROWTH_METRICS if name in scores}
        points.append(_rounded({"bag_seconds": clock_s} | kept))
    return points


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 5) for name, value in scores.items()}


def _prepare(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Name another folder.") from None
    for path in (out / "eval.json", out / "report.html"):
        if path.exists():
            with path.open("rb") as file:
                if report.FORMAT.encode() not in file.read(400):
                    raise UserError(f"{path} is not an earlier evaluation's. Name another folder.")


def _write(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", errors="replace")
    partial.replace(path)
