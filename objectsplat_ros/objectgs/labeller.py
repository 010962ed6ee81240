"""ObjectGS online: masks in; ids on anchors, and objects with boxes and names, out."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from objectsplat_ros.core.frames import WHOLE_VIEW, MaskRequest, Masks, Window
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.core.snapshot import IdChange
from objectsplat_ros.core.tiles import Tile
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map.anchor_store import AnchorStore
from objectsplat_ros.map.region import Region
from objectsplat_ros.objectgs import attention, room_masks, structure, voting
from objectsplat_ros.objectgs.appearance import Appearances, view_qualities
from objectsplat_ros.objectgs.association import MIN_ANCHORS, agreement, coverage
from objectsplat_ros.objectgs.catalog import Catalog
from objectsplat_ros.objectgs.listing import Listing
from objectsplat_ros.objectgs.naming import Namer
from objectsplat_ros.objectgs.settling import Settling
from objectsplat_ros.objectgs.siglip import ImageTower, crop
from objectsplat_ros.objectgs.things import CLEAR, SURE
from objectsplat_ros.objectgs.tracker import IdTracker
from objectsplat_ros.objectgs.visibility import Visible, anchors_in_view, resize_ids
from objectsplat_ros.objectgs.vocabulary import Vocabulary
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.splat.anchors import Anchors
from objectsplat_ros.splat.ids import render_ids
from objectsplat_ros.splat.sharpen import sharpen

_MAX_REQUESTS = 64
_MAX_SKIPPED = 8  # keyframes; finds small things that appear in a known place
_TRUST = 0.7, 1.7  # in the votes of a mask from a point, and of one from a very clear box
_GOOD_NAME_SCORE = 0.75
_MIN_LATE_QUALITY = 0.15


class Labeller:
    def __init__(self, settings: ObjectSettings, store: AnchorStore) -> None:
        self._settings, self._store, self._device = settings, store, store.device
        self._catalog, self._appearances = Catalog(store), Appearances()
        self._tracker = IdTracker(store, self._catalog, self._appearances, settings.voting)
        self._identities = self._tracker.identities
        vocabulary = Vocabulary(settings)
        vocabulary.load()
        self.namer = Namer(vocabulary, self._appearances, self._catalog.form, store.voxel_m)
        self.listing = Listing(self._catalog, self._appearances, self.namer)
        self._requested: dict[int, Window] = {}  # by keyframe number
        self._settling = Settling(
            store, self._catalog, self._appearances, self._tracker, self.namer
        )

    def request(self, keyframe: Keyframe, color: np.ndarray) -> MaskRequest | None:
        """What to ask the segmenter about a keyframe; None if its masks would add little."""
        visible = self._look(keyframe)
        if len(visible) < MIN_ANCHORS:
            return None
        votes = download(visible.anchors.vote_weights.sum(1))
        window = attention.choose_window(visible, votes, self._settings.views)
        if not window and any(abs(keyframe.number - n) < _MAX_SKIPPED for n in self._requested):
            return None
        self._requested[keyframe.number] = window = window or WHOLE_VIEW
        if len(self._requested) > _MAX_REQUESTS:
            del self._requested[next(iter(self._requested))]
        anchors = visible.in_view
        anchors.label = anchors.label * voting.is_firm(anchors)
        known_ids = _small_ids(anchors, keyframe)
        gains = {i: self._appearances.gain(i, q) for i, q in self._nameable(known_ids).items()}
        # The detector describes an object too, so one crop of a clear one is enough.
        faint = {i for i in gains if self._appearances.mean_score(i) < CLEAR}
        wanted = [i for i, gain in gains.items() if gain > 1 or (gain and i in faint)]
        wanted.sort(key=lambda i: (i not in faint, -gains[i]))
        return MaskRequest(keyframe.stamp_ns, color, known_ids, tuple(wanted), window)

    def add_masks(self, keyframe: Keyframe, masks: Masks) -> np.ndarray:
        """Match the masks with the map's ids, and vote. Returns the keyframe's image of ids."""
        # Only our own segmenter's masks are corrected; others are their maker's judgement.
        from_sam = keyframe.number in self._requested
        window = self._requested.get(keyframe.number, WHOLE_VIEW)
        usable = torch.zeros_like(keyframe.usable)
        pixels = attention.pixels_of(window, usable.shape)
        usable[pixels] = keyframe.usable[pixels]
        numbers, image = _compact(masks.numbers, download(usable))
        visible = self._look(replace(keyframe, usable=usable))
        visible.weights = np.minimum(visible.weights / (window[2] - window[0]), 1)
        planes = structure.room_planes(visible, keyframe)
        sampled, weights = visible.read(image)
        regions = room_masks.cover_planes(sampled, planes, len(numbers))
        count = len(numbers) + len(planes)
        scores = self._scores(masks, numbers, regions, visible, count)
        if from_sam:
            regions = room_masks.corrected(regions, planes, visible, scores >= CLEAR)

        if masks.detections:
            weights *= np.interp(scores, (0, 2 * CLEAR), _TRUST)[regions]
        owners = self._tracker.vote(keyframe.number, visible, regions, weights, scores >= SURE)
        ids = owners[room_masks.redraw(image, visible, sampled, regions)]
        owners *= self._identities.is_admitted(owners)
        fits = np.ones(count)
        if masks.detections:
            # An id has its role noted from the first view in which it labels anything.
            new = set(owners[owners > 0].tolist()) - self._appearances.roles.keys()
            self._appearances.provisional |= new
            fits = agreement(image, owners, _small_ids(visible.anchors, keyframe))
        self._note_roles(visible, self._fill_gaps(visible, planes))
        scores *= coverage(regions, owners, download(visible.anchors.label))
        self._appearances.add_masks(masks, numbers, image, owners, scores, fits)
        if from_sam:
            self._settling.note(owners.tolist(), keyframe.number)
        if self._settings.id_weight > 0:
            self._sharpen(replace(keyframe, ids=ids))
        return ids

    def carried_over(self, anchors: Anchors, region: Region) -> Anchors:
        """A region's new anchors, with the votes of those that they succeed."""
        if self._identities.any_issued and len(anchors) and len(region.anchors):
            voting.inherit(anchors, region.anchors, *region.predecessors(anchors))
        return anchors

    def revote(self, keyframe: Keyframe) -> None:
        """After its anchors were rebuilt: vote again from its ids, or observe if it has none."""
        if keyframe.ids is None:
            return self.observe(keyframe)
        visible, ids = self._look(keyframe), self.resolve(keyframe.ids)
        self._tracker.revote(visible, *visible.read(ids))
        self._fill_gaps(visible, [])

    def observe(self, keyframe: Keyframe) -> None:
        """Carry floor, ceiling and walls over new surface, without waiting for masks."""
        if not self._identities.any_issued:
            return
        self._tracker.drop_remnants()
        visible = self._look(keyframe)
        if int((visible.anchors.label == 0).sum()) > 0.05 * len(visible):
            self._fill_gaps(visible, structure.room_planes(visible, keyframe))

    def finish(self, keyframes: Iterable[Keyframe] = ()) -> None:
        """The end of a recording: label what came late, and embed what has no sure name yet."""
        best: dict[int, tuple[float, np.ndarray]] = {}
        for keyframe in keyframes:
            if keyframe.ids is not None:
                ids, color = self.resolve(keyframe.ids), download(keyframe.color).transpose(1, 2, 0)
                self._vote_late(keyframe, ids)
                for object_id, quality in self._nameable(ids).items():
                    if quality > best.get(object_id, (_MIN_LATE_QUALITY,))[0]:
                        best[object_id] = quality, crop(color, ids == object_id)
        self._settling.finish()
        if best := {i: view for i, view in best.items() if self._lacks_name(i, view[0])}:
            tower = ImageTower(self._settings.name_model, self._device)
            for object_id, (quality, picture) in best.items():
                self._appearances.add_view(object_id, quality, tower.embed([picture])[0])

    def tiles_of(self, object_id: int) -> list[Tile]:
        return self._catalog.tiles_of(object_id)

    def pin(self, object_id: int) -> None:
        """Keep an edited object out of merges, so that the edit neither spreads nor is lost."""
        self._identities.pinned.add(object_id)
        self._appearances.confirm(object_id)

    def merge_by_hand(self, source: int, target: int) -> None:
        """Whatever the masks say, now or later."""
        self._identities.pinned -= {source, target}
        self._tracker.merge(source, target)
        self.pin(target)

    def resolve(self, ids: np.ndarray) -> np.ndarray:
        """What the ids are called now, after any merges."""
        return self._identities.resolve(np.asarray(ids))

    def current(self, object_id: int) -> int:
        return self._identities.current(object_id)

    @property
    def id_changes(self) -> list[IdChange]:
        return self._identities.changes

    def state(self) -> dict[str, np.ndarray]:
        return self._identities.state() | self._appearances.state()

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._identities.restore(state)
        self._appearances.restore(state)
        self._tracker.former_sizes = dict(self._catalog.sizes())

    def _look(self, keyframe: Keyframe) -> Visible:
        return Visible(self._store, keyframe, self._settings.voting)

    def _scores(
        self, masks: Masks, numbers: np.ndarray, regions: np.ndarray, visible: Visible, count: int
    ) -> np.ndarray:
        """The detector's, less where a mask covers more than a thing of its name could."""
        scores = np.zeros(count)
        if masks.detections:
            lengths_m = room_masks.lengths_m(regions, visible, count)
            for mask, number in enumerate(numbers.tolist()):
                if found := masks.detections.get(number):
                    scores[mask] = self.namer.plausible_score(found, lengths_m[mask])
        return scores

    def _fill_gaps(self, visible: Visible, planes: list[structure.Plane]) -> dict[int, str]:
        """Guess labels for unlabelled anchors. Returns the role of each id that is a plane."""
        seen, roles = visible.anchors, {}
        self._tracker.follow_merges(seen)
        if planes:
            labels, guesses = download(seen.label), np.zeros(len(visible), np.int32)
            for plane in planes:
                if object_id := structure.main_label(plane, labels, visible.shapes.positions[:, 2]):
                    roles[object_id], guesses[plane.members] = plane.role, object_id
            voting.guess(seen, upload(guesses, self._device))
        voting.fill_gaps(seen, visible.tiles)
        visible.write()
        return roles

    def _note_roles(self, visible: Visible, roles: dict[int, str]) -> None:
        ids, counts = np.unique(download(visible.anchors.label), return_counts=True)
        for object_id, count in zip(ids[ids > 0].tolist(), counts[ids > 0].tolist(), strict=True):
            self._appearances.add_role(object_id, roles.get(object_id, ""), count)

    def _vote_late(self, keyframe: Keyframe, image: np.ndarray) -> None:
        """Label the surface that was mapped only after this keyframe's masks had voted."""
        visible = self._look(keyframe)
        seen, sampled = visible.anchors, visible.sample(image)
        ids = upload(
            sampled * np.isin(sampled, list(self._catalog.sizes())), self._device, np.int32
        )
        late = ~voting.is_firm(seen) & (ids > 0)
        voting.cast(seen, ids, upload(visible.weights, self._device) * late)
        seen.label = torch.where(late, ids, seen.label)
        visible.write()

    def _sharpen(self, keyframe: Keyframe) -> None:
        """ObjectGS's classification loss moves and shrinks surfels that cross an outline."""
        tiles, rows, anchors = anchors_in_view(self._store, keyframe)
        anchors = sharpen(anchors, keyframe, self._settings.id_weight)
        self._store.write(tiles, rows, anchors)

    def _lacks_name(self, object_id: int, quality: float) -> bool:
        if not self._settings.naming or object_id not in self._catalog.sizes():
            return False
        is_better = self._appearances.gain(object_id, quality) > 0
        return is_better and self.namer.describe(object_id)[2] < _GOOD_NAME_SCORE

    def _nameable(self, ids: np.ndarray) -> dict[int, float]:
        known = self._appearances
        return {
            i: q
            for i, q in view_qualities(ids).items()
            if known.is_listed(i) and not known.role(i)[0]
        }


def _small_ids(anchors: Anchors, keyframe: Keyframe) -> np.ndarray:
    return render_ids(anchors, keyframe.camera.with_area(128 * 128), keyframe.world_from_camera)


def _compact(numbers: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that occur, 0 first, and an image of indices into them at the keyframe's size."""
    image = resize_ids(numbers, *usable.shape[::-1])
    image = np.where(usable & (image > 0), image, 0)
    present = np.union1d(image, 0)
    return present, present.searchsorted(image)
