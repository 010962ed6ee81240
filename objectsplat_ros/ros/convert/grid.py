"""The occupancy grid as Nav2's static layer takes it."""

from nav_msgs.msg import OccupancyGrid
from std_msgs.msg import Header

from objectsplat_ros.core.snapshot import Grid
from objectsplat_ros.ros.convert import common


def message(header: Header, grid: Grid) -> OccupancyGrid:
    result = OccupancyGrid(header=header)
    result.info.map_load_time = header.stamp
    result.info.resolution = float(grid.resolution_m)
    result.info.height, result.info.width = grid.cells.shape
    result.info.origin.position = common.point(grid.origin)
    common.fill(result.data, grid.cells)
    return result
