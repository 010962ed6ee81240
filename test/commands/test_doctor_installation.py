"""`objectsplat doctor` without a bag: it says ok only of what it has run."""

import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from objectsplat_ros.checks import trials
from objectsplat_ros.cli import main
from objectsplat_ros.hub import REVISIONS, local_folder
from objectsplat_ros.settings.objects import ObjectSettings

SAM = ObjectSettings().mask_model


def doctor(capsys, *settings):
    status = main(["doctor", *(f"--set={each}" for each in settings)])
    return status, capsys.readouterr().out


def test_the_pinned_models_and_the_rasterizer_run(capsys):
    assert main(["fetch"]) == 0
    assert [local_folder(name).name for name in REVISIONS] == list(REVISIONS.values())
    status, said = doctor(capsys)
    assert status == 0 and said.count("loads and runs") == 4 and "renders" in said


def cut_short(source, target):
    target.write_bytes(source.read_bytes()[:1_000_000])


def without_a_decoder(source, target):
    save_file({k: v for k, v in load_file(source).items() if "mask_decoder" not in k}, target)


def zeroed(source, target):
    save_file({key: torch.zeros_like(value) for key, value in load_file(source).items()}, target)


@pytest.mark.parametrize(
    ("spoil", "cause"), [(cut_short, "damaged"), (without_a_decoder, "lacks"), (zeroed, "no mask")]
)
def test_a_model_that_is_there_but_broken_fails(tmp_path, capsys, spoil, cause):
    (tmp_path / "config.json").symlink_to(local_folder(SAM) / "config.json")
    spoil(local_folder(SAM) / "model.safetensors", tmp_path / "model.safetensors")
    status, said = doctor(capsys, f"objects.mask_model={tmp_path}", "objects.naming=false")
    assert status == 1 and f"FAIL  model         {tmp_path} does not run" in said and cause in said


def test_a_gpu_that_runs_no_kernel_fails(capsys, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(trials, "render", fail)
    status, said = doctor(capsys)
    assert status == 1 and "no kernel image" in said and "ok    device" not in said


def test_a_library_that_does_not_import_fails(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    status, said = doctor(capsys)
    assert status == 1 and "PIL does not import" in said
