"""One HTML file with everything in it. Whatever a user named goes through `escape`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any

from objectsplat_ros.evaluation import charts, pictures
from objectsplat_ros.evaluation.document import as_base64, as_css, as_json, assemble
from objectsplat_ros.evaluation.metrics import Metric, table_rows
from objectsplat_ros.objectgs.colors import id_colors

FORMAT = "objectsplat-eval-1"
MAX_OBJECTS, MAX_NAME = 150, 80

Summary = Mapping[str, Any]  # a run in eval.json


@dataclass(frozen=True)
class Exhibit:
    """What the page shows of a run beyond its figures."""

    scene: dict[str, Any]
    strips: list[dict[str, bytes]]
    objects: list[tuple[int, str, str, int]]  # id, name, kind, points


def page(runs: Sequence[Summary], exhibits: Sequence[Exhibit | None], hardware: str) -> str:
    bags = [run["bag"] for run in runs]
    scenes = [
        exhibit and exhibit.scene | {"place": bags.index(bag)}
        for exhibit, bag in zip(exhibits, bags, strict=True)
    ]
    numbered = list(enumerate(zip(runs, exhibits, strict=True), 1))
    return assemble(
        "report",
        format=FORMAT,
        scenes=as_json(scenes),
        hardware=escape(hardware),
        ramp=", ".join(map(as_css, pictures.ERROR_RAMP)),
        error_range_cm=f"{100 * pictures.ERROR_RANGE_M:g}",
        missed=as_css(pictures.MISSED),
        not_judged=as_css(pictures.NOT_JUDGED),
        runs="".join(
            f'<button type="button"><b>{number}</b>{escape(run["name"])}</button>'
            for number, (run, _) in numbered
        ),
        table=_table(runs),
        details="".join(_details(run, exhibit) for _, (run, exhibit) in numbered),
    )


def _table(runs: Sequence[Summary]) -> str:
    heads = "".join(
        f'<th scope="col" title="{escape(run["name"])}">{number}</th>'
        for number, run in enumerate(runs, 1)
    )
    lines = [f"<thead><tr><th>Run</th>{heads}</tr></thead>"]
    for group, rows in groupby(table_rows(runs), key=lambda row: row[0].group):
        lines.append(f'<tr class="group"><th colspan="{len(runs) + 1}">{group}</th></tr>')
        for metric, cells in rows:
            arrow = ("", "↑", "↓")[metric.better]
            values = "".join(
                f'<td class="best">{cell}</td>' if _best(metric, run, runs) else f"<td>{cell}</td>"
                for cell, run in zip(cells, runs, strict=True)
            )
            lines.append(f'<tr><th scope="row">{metric.title} <i>{arrow}</i></th>{values}</tr>')
    return "".join(lines)


def _best(metric: Metric, run: Summary, runs: Sequence[Summary]) -> bool:
    """Among the runs on the same bag, where they differ."""

    def merit(each: Summary) -> float:
        return metric.better * round(each["metrics"][metric.name], metric.decimals)

    rivals = [each for each in runs if each["bag"] == run["bag"] and metric.name in each["metrics"]]
    merits = set(map(merit, rivals))
    return metric.name in run["metrics"] and len(merits) > 1 and merit(run) == max(merits)


def _details(run: Summary, exhibit: Exhibit | None) -> str:
    if exhibit is None:
        return f"<article>{_card('This run failed', _notes([run['error']]))}</article>"
    truth, views = run["truth"], run["views"]
    facts = {
        "Bag": run["bag"],
        "Result": run["result"],
        "True surface": f"{truth['surface'] or 'none'}, in {truth['views']} views",
        "True instances": truth["instances"] or "none",
        "Device": run["device"] or "not recorded",
    }
    growth = '<p class="quiet">Only known for a bag that is mapped here, against a surface.</p>'
    if run["over_time"]:
        growth = charts.growth_chart(run["over_time"])
    stages = '<p class="quiet">The result has no report.json.</p>'
    if run["stage_seconds"]:
        stages = charts.stage_chart(run["stage_seconds"])
    among = f'<p class="quiet">{len(exhibit.strips)} of {views["count"]} {views["kind"]}.</p>'
    settings = f"<details><summary>Settings</summary>{_pairs(run['settings'])}</details>"
    cards = [
        _card("Notes", _notes(run["warnings"])) if run["warnings"] else "",
        _card("Quality over time", growth, "half"),
        _card("Time per stage", stages, "half"),
        _card("Input beside render", among + "".join(map(_strip, exhibit.strips))),
        _card("Objects", _objects(exhibit.objects)) if exhibit.objects else "",
        _card("This run", _pairs(facts) + (settings if run["settings"] else "")),
    ]
    return f"<article>{''.join(cards)}</article>"


def _card(title: str, body: str, kind: str = "") -> str:
    return f'<section class="card {kind}"><h2>{title}</h2>{body}</section>'


def _notes(texts: Iterable[str]) -> str:
    return f'<ul class="notes">{"".join(f"<li>{escape(text)}</li>" for text in texts)}</ul>'


def _pairs(values: Mapping[str, object]) -> str:
    items = (
        f"<dt>{escape(key)}</dt><dd>{escape(str(value))}</dd>" for key, value in values.items()
    )
    return f"<dl>{''.join(items)}</dl>"


def _strip(images: Mapping[str, bytes]) -> str:
    figures = (
        f'<figure><img alt="{title}" src="data:image/jpeg;base64,{as_base64(jpeg)}">'
        f"<figcaption>{title}</figcaption></figure>"
        for title, jpeg in images.items()
    )
    return f'<div class="strip">{"".join(figures)}</div>'


def _objects(objects: Sequence[tuple[int, str, str, int]]) -> str:
    largest = sorted(objects, key=lambda each: -each[3])[:MAX_OBJECTS]
    keys = "".join(
        f'<span class="key" title="{escape(kind[:MAX_NAME])}, {points} points">'
        f'<i style="color:{as_css(id_colors(number))}"></i>{escape(name[:MAX_NAME])}'
        f"<small>{number}</small></span>"
        for number, name, kind, points in largest
    )
    rest = len(objects) - len(largest)
    more = f'<p class="quiet">And {rest} smaller ones in objects.json.</p>' if rest else ""
    return f'<p class="keys">{keys}</p>{more}'
