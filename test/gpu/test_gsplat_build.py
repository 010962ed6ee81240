"""gsplat's own loader, torch's extension builder and ninja, with a script for both compilers."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from objectsplat_ros.splat.cuda_build import first_failure

MODULE = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "gsplat_cuda"};
PyMODINIT_FUNC PyInit_gsplat_cuda(void) { return PyModule_Create(&module); }
"""
# It is kept off the PATH and starts no compiler, so that it can never call itself.
# The first unit is slow, so that a second process arrives in the middle of the build.
COMPILER = """#!/bin/sh
for word; do
    [ "$previous" = -o ] && output=$word
    case $previous in -MF | --dependency-output) dependencies=$word ;; esac
    previous=$word
done
[ -z "$output" ] && echo 12.2.0 && exit
[ -n "$COMPLAINT" ] && echo "$COMPLAINT" && exit 1
mkdir "$CUDA_HOME/begun" 2>/dev/null && sleep 2
echo "$output" >>"$CUDA_HOME/outputs"
[ -n "$dependencies" ] && echo "$output:" >"$dependencies"
cp "$CUDA_HOME/module.so" "$output"
"""
NODE = """
import os, sys, torch
from torch.utils import cpp_extension
from objectsplat_ros.device import choose_device
import gsplat
torch.cuda.is_available = lambda: True
cpp_extension.CUDA_HOME = os.environ["CUDA_HOME"]
print("ready", flush=True)
sys.stdin.read()
print(choose_device())
"""


@pytest.fixture
def start(tmp_path):
    """Starts processes as `make demo` does, with no environment activated and so with no ninja."""
    (tmp_path / "module.c").write_text(MODULE)
    flags = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["gcc", *flags, "module.c", "-o", "module.so"], cwd=tmp_path, check=True)
    (tmp_path / "bin").mkdir()
    for name in ("nvcc", "g++"):
        (tmp_path / "bin" / name).write_text(COMPILER)
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "ninja").symlink_to(shutil.which("false"))  # hides any that the system has
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.defpath}",
        "CUDA_HOME": str(tmp_path),
        "CXX": str(tmp_path / "bin/g++"),
        "MAX_JOBS": "2",
        "TORCH_CUDA_ARCH_LIST": "8.7",
        "TORCH_EXTENSIONS_DIR": str(tmp_path / "build"),
        "TORCH_NO_COMPILER_WRAPPER": "1",  # keeps these outputs out of a developer's ccache
    }

    def process(**more):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": Path(__file__).parents[2], "env": environment | more, "text": True}
        return subprocess.Popen([sys.executable, "-c", NODE], **pipes, **options)

    return process


def test_two_nodes_that_start_together_compile_once_and_both_live(start, tmp_path):
    nodes = [start(), start()]
    for node in nodes:
        assert node.stdout.readline() == "ready\n"
    for node in nodes:
        node.stdin.close()
    for node in nodes:
        assert node.stdout.read().split()[-1:] == ["cuda"], node.stderr.read()
        assert node.wait() == 0
    outputs = (tmp_path / "outputs").read_text().split()
    assert len(outputs) == len(set(outputs)) > 10


def test_a_failed_build_quotes_the_compiler_and_keeps_the_whole_output(start, tmp_path):
    complaint = "nvcc fatal   : Unsupported gpu architecture 'compute_120'"
    message = start(COMPLAINT=complaint).communicate()[1].splitlines()[-1]
    log = tmp_path / "build/gsplat_cuda.log"
    assert f"({complaint}; the rest is in {log})" in message and message.endswith("device=cpu")
    assert "FAILED" in log.read_text()


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("In file included from a.cu:1:\nb.h:3:10: fatal error: c.h: No such file\n", "b.h:3:10"),
        ("Killed\n", "Killed"),
        ("/bin/sh: 1: c++: not found\n", "/bin/sh: 1: c++: not found"),
        ("", "a compiler ended without a message"),
    ],
)
def test_the_failure_is_told_from_commands_and_other_units_warnings(said, expected):
    command = "nvcc -Xcudafe --display-error-number -c a.cu"
    output = (
        f"Error building extension 'gsplat_cuda': [1/3] {command}\nwarning: error is unused\n"
        f"[2/3] {command}\nFAILED: [code=1] a.cuda.o \n{command}\n{said}"
        f"[3/3] {command}\nninja: build stopped: subcommand failed."
    )
    assert first_failure(output).startswith(expected)
