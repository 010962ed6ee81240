"""Runs `objectsplat map` and a scene folder's own tools, each as a measured process."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]


def run_python(arguments, log):
    """Its output goes to the file `log`. Gives what the whole process cost, start-up included."""
    log.parent.mkdir(parents=True, exist_ok=True)
    started_s = time.perf_counter()
    with log.open("w") as file:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        last = log.read_text().strip().rpartition("\n")[2]
        raise ChildProcessError(f"exit status {process.returncode}: {last} (see {log})")
    return {
        "wall_s": time.perf_counter() - started_s,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss // 1024,
    }


def warm_up(out):
    """Compile bytecode as pip does, and kernels, so that no measured run pays for either."""
    run_python(["-m", "compileall", "-q", REPOSITORY / "objectsplat_ros"], out / "warm_up.log")
    script = "from objectsplat_ros.mapper import Mapper, Settings; Mapper(Settings()).warm_up()"
    run_python(["-c", script], out / "warm_up.log")


class SceneFolder:
    """A folder with scenes/ and tools/. Bags and results go to `out`."""

    def __init__(self, folder, out):
        if not (folder / "tools/score.py").is_file():
            sys.exit(f"{folder} has no tools/score.py. Give the folder with scenes/ and tools/.")
        self.scenes, self.tools, self._out = folder / "scenes", folder / "tools", out

    def course(self, name, seed):
        """The scene of a generated course, and its bag with depth."""
        scene = self._out / "courses" / f"{name}_{seed}"
        if not (scene / "course.json").exists():  # which is written last
            shutil.rmtree(scene, ignore_errors=True)
            arguments = [self.tools / "course.py", name, scene, "--seed", seed]
            run_python(arguments, self._out / "courses/last.log")
        return scene, self.bag(scene.name, ("--depth",), scene.parent)

    def bag(self, scene, flags=(), parent=None):
        bag = self._out / "bags" / "".join([scene, *flags]).replace("--", "-")
        if not (bag / "metadata.yaml").exists():  # which is written last
            shutil.rmtree(bag, ignore_errors=True)
            arguments = [
                self.tools / "scene_to_bag.py",
                (parent or self.scenes) / scene,
                bag,
                *flags,
            ]
            run_python(arguments, self._out / "bags/last.log")
        return bag

    def map_and_score(self, name, scene, bag_flags, map_flags):
        """A name that is no scene's is that of a course, at seed 0."""
        result, log = self._out / name, self._out / f"{name}.log"
        if (truth := self.scenes / scene).is_dir():
            bag = self.bag(scene, bag_flags)
        else:
            truth, bag = self.course(scene, 0)
        cost = run_python(["-m", "objectsplat_ros", "map", bag, "--out", result, *map_flags], log)
        run_python([self.tools / "score.py", truth, result], result / "score.log")
        scores = json.loads((result / "score.log").read_text().splitlines()[-1])
        report = json.loads((result / "report.json").read_text())
        kept = {key: report[key] for key in ("cpu_seconds", "stage_seconds", "device")}
        return scores | cost | kept


def print_table(rows):
    """As Markdown. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
