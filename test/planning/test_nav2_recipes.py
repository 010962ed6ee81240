"""The shipped Nav2 parameters, under the rules by which Humble and Jazzy combine costmap layers.

This is a model of static_layer.cpp, costmap_layer.cpp and keepout_filter.cpp, and not Nav2.
"""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.settings.tree import Settings

FOLDER = Path(__file__).parents[2] / "config/nav2"
FREE, LETHAL, UNKNOWN = 0, 254, 255
LAUNCH = ElementTree.parse(FOLDER / "beside_lidar.launch.xml").getroot()
FILTER_INFO = {each.get("name"): each.get("value") for each in LAUNCH.iter("param")}
OURS = LAUNCH.find("arg").get("default")


def recipe(name):
    parameters = yaml.safe_load((FOLDER / name).read_text())
    return parameters["global_costmap"]["global_costmap"]["ros__parameters"]


def sample(grid, xy):
    """Occupancy at points, and whether they are on the grid."""
    column, row = ((xy - grid.origin[:2]) // grid.resolution_m).astype(int).T
    inside = (row >= 0) & (column >= 0) & (row < len(grid.cells)) & (column < grid.cells.shape[1])
    return grid.cells[row * inside, column * inside], inside


def centres(grid, cells):
    return grid.origin[:2] + (np.argwhere(cells)[:, ::-1] + 0.5) * grid.resolution_m


def costs_at(parameters, topics, xy):
    """The costmap's values at points, before inflation and with no obstacle in the scan."""
    rolling, unseen = parameters.get("rolling_window"), FREE
    if parameters.get("track_unknown_space"):
        unseen = UNKNOWN
    if rolling:  # each of its cells takes what lies under its centre
        xy = (xy // parameters["resolution"] + 0.5) * parameters["resolution"]
    costs = np.full(len(xy), unseen)
    layers = [parameters[name] for name in parameters["plugins"]]
    static = [layer for layer in layers if layer["plugin"].endswith("::StaticLayer")]
    assert rolling or len(static) == 1, "Each map would resize the costmap, and empty the other."
    for layer in layers:
        if layer in static:
            values, inside = sample(topics[layer.get("map_topic", "/map")], xy)
            new = np.select([values < 0, values >= 100], [unseen, LETHAL], FREE)
            if parameters.get("use_maximum"):
                new = np.maximum(costs, new) if rolling else known_maximum(costs, new)
        elif layer["plugin"].endswith("::KeepoutFilter"):
            assert rolling, "The filter does not ask for the area of a new grid to be drawn."
            assert layer["filter_info_topic"] == FILTER_INFO["filter_info_topic"]
            values, inside = sample(
                topics[FILTER_INFO["mask_topic"].replace("$(var grid)", OURS)], xy
            )
            new = known_maximum(costs, np.where(values < 0, UNKNOWN, np.rint(values * 2.54)))
        else:
            continue
        costs = np.where(inside, new, costs)
    return costs


def known_maximum(old, new):
    return np.where(new == UNKNOWN, old, np.where(old == UNKNOWN, new, np.maximum(old, new)))


def beside_lidar(parameters):
    """The cost for each value of the lidar's map (rows) and of ours (columns, then outside it)."""
    values = np.int8([0, 100, -1]).repeat(25)
    lidar = Grid(np.tile(values[:, None], 100), 0.05, np.array([-1.0, -1.0, 0]))
    ours = Grid(np.tile(values, (100, 1)), 0.04, np.array([-1.013, -1.107, 0]))
    xy = np.array([(x, y) for y in (-0.4, 0.9, 2.1) for x in (-0.5, 0.5, 1.5, 3)])
    return costs_at(parameters, {"/map": lidar, OURS: ours}, xy).reshape(3, 4).tolist()


def test_beside_a_lidar_either_map_blocks_and_only_what_neither_saw_is_unknown():
    parameters = recipe("beside_lidar.yaml")
    assert beside_lidar(parameters) == [
        [FREE, LETHAL, FREE, FREE],
        [LETHAL] * 4,
        [FREE, LETHAL, UNKNOWN, UNKNOWN],
    ]
    assert parameters["plugins"][-1] == "inflation_layer" and "filters" not in parameters


@pytest.mark.parametrize(("use_maximum", "lidars_wall"), [(True, UNKNOWN), (False, FREE)])
def test_a_second_static_layer_would_lose_the_lidars_walls(use_maximum, lidars_wall):
    parameters = recipe("beside_lidar.yaml") | {"use_maximum": use_maximum}
    parameters["objectsplat_layer"] = recipe("costmaps.yaml")["objectsplat_layer"]
    assert beside_lidar(parameters)[1][0] == lidars_wall


@pytest.mark.parametrize("name", ["costmaps.yaml", "beside_lidar.yaml"])
def test_no_cell_of_the_grid_is_lost(name):
    rng, parameters = np.random.default_rng(0), recipe(name)
    cells = rng.choice(np.int8([0, 100, -1]), (40, 40))
    ours = Grid(cells, Settings().map.voxel_m, np.array([0.313, -0.777, 0]))
    nothing = Grid(np.full((1, 1), -1), 0.05, np.zeros(3))
    for value, cost in ((0, FREE), (100, LETHAL), (-1, UNKNOWN)):
        found = costs_at(parameters, {"/map": nothing, OURS: ours}, centres(ours, cells == value))
        assert set(found) == {cost}
