"""`objectsplat train` on tiny rooms, and its training loop."""

import json
from dataclasses import replace
from itertools import count

import pytest
import torch
from safetensors.torch import load_file

from objectsplat_ros import weights
from objectsplat_ros.cli import main
from objectsplat_ros.errors import UserError
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.synthetic.recording import write_bag
from objectsplat_ros.synthetic.tours import demo_room
from objectsplat_ros.training import fit
from objectsplat_ros.training.rooms import Room, listed

NETWORKS = ("doubt", "prior", "guide", "initializer", "refiners")


def train(out, *arguments):
    return main(["train", *map(str, arguments), "--out", str(out), "--workers", "0"])


def test_fine_tuning_on_a_bag_gives_weights_that_the_mapper_loads(tmp_path, monkeypatch):
    monkeypatch.setattr("objectsplat_ros.training.splat_stages.VALIDATION_REGIONS", 1)
    for stage in ("prior", "guide"):
        monkeypatch.setattr(f"objectsplat_ros.training.{stage}_stage.VALIDATION_BATCHES", 1)
    monkeypatch.setattr("objectsplat_ros.training.stages.STILLS_PER_ROOM", 2)
    tour, out = demo_room(), tmp_path / "out"
    poses = tour.world_from_camera[:6]
    write_bag(tmp_path / "bag", replace(tour, world_from_camera=poses))
    arguments = "all", "--bag", tmp_path / "bag", "--fine-tune", "--rooms", 1, "--views", 6
    assert train(out, *arguments, "--steps", 2, "--draws", 1) == 0

    generated, recorded = map(Room.load, listed(out / "rooms"))
    assert len(generated.color) == len(recorded.color) == 6 and recorded.depth_m.mean() > 1
    for name in NETWORKS:
        tuned = load_file(out / f"{name}.safetensors")
        shipped = load_file(f"{weights.__path__[0]}/{name}.safetensors")
        assert 0 < max((tuned[key] - shipped[key]).abs().max() for key in shipped) < 0.01
        assert json.loads((out / f"{name}.log").read_text())["step"] == 2
    assert Mapper(Settings(weights=str(out))).stats()["keyframes"] == 0


def test_training_without_data_says_what_to_run(tmp_path, capsys):
    assert train(tmp_path, "initializer") == 1
    assert "Add rooms with `objectsplat train`" in capsys.readouterr().err


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "5"])
def test_an_impossible_rate_is_refused(tmp_path, capsys, rate):
    assert train(tmp_path, "initializer", f"--rate={rate}") == 1
    assert "--rate must be" in capsys.readouterr().err


def test_files_of_another_network_are_refused_and_kept(tmp_path):
    run = fit.Run(tmp_path, torch.device("cpu"), 0, 1, float("inf"), 0.1, 0)

    def trained(model):
        fit.fit("doubt", model, lambda _: iter([{"size": model.weight.sum()}]), dict, run)

    trained(torch.nn.Linear(8, 8))
    before = (tmp_path / "doubt.checkpoint").read_bytes()
    with pytest.raises(UserError, match="Delete it to start afresh"):
        trained(torch.nn.Linear(4, 4))
    assert (tmp_path / "doubt.checkpoint").read_bytes() == before
    with pytest.raises(UserError, match="delete it to use the shipped one"):
        Mapper(Settings(weights=str(tmp_path)))


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "CHECKPOINT_EVERY_S", 0)

    def trained(out, stop_at=None):
        torch.manual_seed(0)
        model = torch.nn.Linear(8, 8)

        def losses_from(first):
            for step in count(first):
                if step == stop_at:
                    raise KeyboardInterrupt
                x = torch.randn(16, 8, generator=torch.Generator().manual_seed(step))
                yield {"error": (model(x) - x).square().mean()}

        run = fit.Run(out, torch.device("cpu"), 0, 20, float("inf"), 0.1, 0)
        fit.fit("linear", model, losses_from, dict, run)
        return model.weight

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "resumed", stop_at=9)
    assert torch.equal(trained(tmp_path / "resumed"), trained(tmp_path / "whole"))
