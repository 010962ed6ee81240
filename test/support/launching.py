"""Starts an installed launch file: with `ros2 launch` where there is one, else by reading it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
from ament_index_python import get_package_prefix, get_package_share_directory

PACKAGE = "objectsplat_ros"
SHARE = Path(get_package_share_directory(PACKAGE))
_ATTRIBUTES = {
    "arg": {"name", "default", "description"},
    "let": {"name", "value"},
    "include": {"file"},
    "node": {"pkg", "exec", "name", "namespace", "output", "args"},
    "executable": {"cmd", "output"},
}
_CHILDREN = {"param": ("-p", "name", "value"), "remap": ("-r", "from", "to")}


def program(name, package=PACKAGE):
    return str(Path(get_package_prefix(package), "lib", package, name))


def _expand(text, variables):
    functions = {
        "var": variables.__getitem__,
        "find-pkg-share": get_package_share_directory,
        "exec-in-pkg": program,
    }
    return re.sub(r"\$\((\S+) (.*?)\)", lambda call: functions[call[1]](*call[2].split()), text)


def _words(text, variables):
    """As in launch, what is substituted is never split."""
    words = re.findall(r"(?:\$\(.*?\)|\S)+", text)
    return [_expand(word, variables) for word in words]


def commands(path, variables):
    """The command line of each process that a launch file starts."""
    for element in ElementTree.parse(path).getroot():
        assert set(element.keys()) <= _ATTRIBUTES[element.tag] | {"if"}, element.attrib
        if not {"true": True, "false": False}[_expand(element.get("if", "true"), variables)]:
            continue
        name = element.get("name")
        if element.tag == "arg" and name not in variables:
            variables[name] = _expand(element.attrib["default"], variables)
        elif element.tag == "let":
            variables[name] = _expand(element.get("value"), variables)
        elif element.tag == "include":
            variables |= {arg.get("name"): _expand(arg.get("value"), variables) for arg in element}
            yield from commands(_expand(element.get("file"), variables), variables)
        elif element.tag == "executable":
            yield _words(element.get("cmd"), variables)
        elif element.tag == "node":
            command = [program(element.get("exec"), element.get("pkg"))]
            command += [*_words(element.get("args", ""), variables), "--ros-args"]
            command += ["-r", f"__node:={name}"] if name else []
            command += ["-r", "__ns:=/" + _expand(element.get("namespace"), variables)]
            for child in element:
                flag, *keys = _CHILDREN[child.tag]
                command += [flag, ":=".join(_expand(child.attrib[key], variables) for key in keys)]
            yield command


class Processes:
    """Commands that share a log file and are stopped together, as Ctrl-C would."""

    def __init__(self, log_path, *command_lines, environment=None):
        self._log_path = log_path
        env = os.environ | (environment or {})
        with open(log_path, "a") as log:
            self._started = [
                subprocess.Popen(line, stdout=log, stderr=log, env=env) for line in command_lines
            ]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def log(self):
        return Path(self._log_path).read_text()

    def process(self, executable):
        """The running process of one of our executables, or None."""
        for started in self._started:
            with suppress(psutil.NoSuchProcess):
                if started.poll() is not None:
                    continue
                root = psutil.Process(started.pid)
                # Not by its command line, which is empty whenever the process is in an exec.
                if program(executable) in started.args:
                    return root
                for each in root.children():
                    if program(executable) in each.cmdline():
                        return each
        return None

    def stop(self):
        """The exit status of each command."""
        for started in self._started:
            started.send_signal(signal.SIGINT)
        try:
            return [started.wait(120) for started in self._started]
        finally:
            for started in self._started:
                started.kill()


def launch(file, log_path, **arguments):
    arguments = {name: str(value) for name, value in arguments.items()}
    if shutil.which("ros2"):
        given = [f"{name}:={value}" for name, value in arguments.items()]
        return Processes(log_path, ["ros2", "launch", "--noninteractive", PACKAGE, file, *given])
    player = shlex.join([sys.executable, str(Path(__file__).with_name("bag_player.py"))])
    lines = [shlex.join(line) for line in commands(SHARE / "launch" / file, arguments)]
    return Processes(log_path, *(shlex.split(x.replace("ros2 bag play", player)) for x in lines))
