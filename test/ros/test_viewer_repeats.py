"""A viewer that has forgotten the map gets it back, without subscribing again."""

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from support import mapping
from support.peer import LATCHED, Peer
from visualization_msgs.msg import Marker, MarkerArray

from objectsplat_ros.ros import repeats
from objectsplat_ros.ros.outputs import Outputs


def added(arrays):
    markers = (marker for array in arrays for marker in array.markers)
    return {(each.ns, each.id) for each in markers if each.action == Marker.ADD}


def test_markers_return_for_anyone_and_clouds_and_the_grid_for_rviz(monkeypatch):
    monkeypatch.setattr(repeats, "SHORTEST_ROUND_S", 0.2)
    mapper = mapping.mapped(mapping.frames(mapping.slide(3)), mapping.SCENE, map__voxel_m=0.1)
    with Peer("viewed") as peer:
        outputs = Outputs(peer)
        rviz = Node("rviz2", namespace="viewed", context=peer.context)
        for kind, topic in ((PointCloud2, "cloud"), (OccupancyGrid, "grid")):
            rviz.create_subscription(kind, topic, lambda _: None, LATCHED)
        shown = [peer.listen(MarkerArray, topic) for topic in ("mesh_markers", "object_markers")]
        wholes = peer.listen(PointCloud2, "cloud"), peer.listen(OccupancyGrid, "grid")
        planners = peer.listen(PointCloud2, "object_cloud")

        def run_until(condition):
            peer.until(lambda: outputs.update(mapper.map, changed=False) or condition())

        run_until(lambda: all([*shown, *wholes, planners]))
        peer.spin_for(0.3)
        everything = [added(each) for each in shown]
        for messages in (*shown, *wholes, planners):
            messages.clear()
        run_until(lambda: [added(each) for each in shown] == everything and all(wholes))
        assert all(everything) and not planners
        assert all(each.action == Marker.ADD for array in shown[0] for each in array.markers)
        outputs.close()
        rviz.destroy_node()


def test_repeats_reach_every_part_of_a_large_map_within_their_rate():
    now_s, sent = 0.0, []
    rounds = repeats.Rounds(lambda: now_s)
    rounds.sizes = dict(enumerate(np.random.default_rng(0).integers(400_000, size=500).tolist()))
    for now_s in np.arange(0, 80, 0.2):
        sent += rounds.due()
        assert sum(map(rounds.sizes.get, sent)) <= repeats.BYTES_PER_S * now_s
    assert set(sent) == rounds.sizes.keys()
