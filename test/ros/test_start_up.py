"""Parameters, the lifecycle and refusals. The bridge stands for all nodes, as it starts fastest."""

import subprocess
import sys

import pytest
import yaml
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters, GetParameters
from support.launching import SHARE, Processes, commands, program
from support.peer import Peer

from objectsplat_ros.ros.parameters import parse_flags
from objectsplat_ros.settings.load import find


def refusal(executable, *arguments):
    command = [program(executable), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--ros-args -p moveit.paddding_m:=0.1", "nearest is moveit.padding_m"),
        ("--ros-args -p moveit.triangles:=3", "from 50 to 100000"),
        ("--set moveit.shape=ball", "one of box, hull, mesh"),
        ("--settings moveit.shape", "KEY=VALUE"),
        ("--config missing.yaml", "missing.yaml"),
    ],
)
def test_a_wrong_setting_is_refused_in_one_line(arguments, expected):
    assert expected in refusal("moveit_bridge", *arguments.split())


def test_an_interpreter_without_torch_is_named_with_the_fix(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    line = refusal("mapper")
    assert sys.prefix in line and "no module 'torch'" in line and "-m pip install" in line


def test_a_managed_node_shows_its_parameters_and_waits_for_its_manager(tmp_path):
    parameters = {"moveit": {"period_s": 2}, "node": {"autostart": False}}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    command = [program("moveit_bridge"), "--ros-args", "-r", "__ns:=/managed"]
    command += ["--params-file", tmp_path / "p.yaml"]
    with Peer("managed") as peer, Processes(tmp_path / "log", command) as node:
        peer.watch(node, "moveit_bridge")
        assert "Not active" in peer.status("moveit_bridge")[0]
        names = ["moveit.period_s"]
        (value,) = peer.call(GetParameters, "moveit_bridge/get_parameters", names=names).values
        described = peer.call(DescribeParameters, "moveit_bridge/describe_parameters", names=names)
        assert value.double_value == 2.0
        assert described.descriptors[0].description == find(names[0]).description
        assert described.descriptors[0].floating_point_range[0].to_value == 600
        for label in ("configure", "activate", "deactivate", "cleanup", "configure", "activate"):
            step = Transition(label=label)
            assert peer.call(ChangeState, "moveit_bridge/change_state", transition=step).success
        state = peer.call(GetState, "moveit_bridge/get_state").current_state
        assert state.id == State.PRIMARY_STATE_ACTIVE
        assert node.stop() == [0]


def test_launch_arguments_reach_the_nodes_whole():
    given = {"bag": "my bag", "map_path": "a b.osplat", "moveit": "true"}
    mapper, segmenter, bridge, player = commands(SHARE / "launch/replay.launch.xml", given)
    flags = parse_flags(mapper[1 : mapper.index("--ros-args")])
    assert flags.topics_from == "my bag" and "node.map_path=a b.osplat" in flags.set
    assert all("use_sim_time:=true" in line for line in (mapper, segmenter, bridge))
    assert player[1:6] == ["objectsplat/mapper", "ros2", "bag", "play", "my bag"]
    for line in (mapper, segmenter):
        for assignment in parse_flags(line[1 : line.index("--ros-args")]).set:
            assert find(assignment.partition("=")[0])
