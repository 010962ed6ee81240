"""What a room is called, from the names of the objects in it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from objectsplat_ros.core.snapshot import MapObject, Room
from objectsplat_ros.objectgs.vocabulary import words_of
from objectsplat_ros.scene_graph.words import Words

UNNAMED, HALLWAY = "room", "hallway"
MIN_SCORE = 0.4
HALLWAY_WIDTH_M, HALLWAY_SHAPE = 2.0, 2.5  # the most, and the least length over width
HALLWAY_LENGTH_M = 6.0  # from here on it is one, even with all its doors shut

# What is rarely anywhere else, what is usual there, and what hints at it.
_WEIGHTS = (0.8, 0.45, 0.2)
_CLUES = {
    "kitchen": (
        "oven, stove, dishwasher, kitchen counter, range hood",
        "refrigerator, fridge, microwave, toaster, kettle, cooking pot, frying pan, cutting board",
        "sink, faucet, coffee machine, plate, bowl, dish, counter, countertop",
    ),
    "bathroom": ("toilet, bathtub, shower, bidet", "towel, sink, washbasin", "mirror, faucet"),
    "bedroom": ("bed, crib", "nightstand, wardrobe", "chest of drawers, pillow, blanket, clothes"),
    "living room": (
        "sofa, couch",
        "armchair, coffee table, television, tv, fireplace, piano",
        "rug, bookcase, cushion",
    ),
    "dining room": ("dining table", "sideboard", "table, chair, plate, cutlery"),
    "office": (
        "",
        "desk, office chair, monitor, keyboard, whiteboard, printer, filing cabinet",
        "laptop, computer mouse, telephone, bookcase",
    ),
    "laundry room": ("washing machine, dryer", "ironing board, laundry basket", "broom"),
    "workshop": ("workbench", "toolbox, power drill, hand tool", "ladder"),
    "storeroom": ("pallet", "barrel, crate", "shelf, cardboard box, ladder, cart"),
    "stairway": ("", "stairs, staircase, handrail", ""),
}
_ALSO_CALLED = {
    "bathroom": "restroom, washroom, lavatory",
    "living room": "lounge, sitting room, livingroom",
    "office": "study",
    "laundry room": "laundry, utility room",
    "storeroom": "storage room, store room, warehouse",
    "stairway": "stairwell",
    HALLWAY: "corridor, hall, passage",
}
# By the words of an object's name, and of a room's.
_EVIDENCE: defaultdict[Words, dict[str, float]] = defaultdict(dict)
for _room, _lists in _CLUES.items():
    for _weight, _names in zip(_WEIGHTS, _lists, strict=True):
        for _name in filter(None, _names.split(", ")):
            _EVIDENCE[words_of(_name)][_room] = _weight
ROOM_WORDS = {words_of(name): name for name in (*_CLUES, HALLWAY)} | {
    words_of(other): name for name, others in _ALSO_CALLED.items() for other in others.split(", ")
}


def by_shape(room: Room, width_m: float) -> Room:
    """A hallway is narrow between its walls, and leads somewhere."""
    narrow = width_m < HALLWAY_WIDTH_M and room.area_m2 > HALLWAY_SHAPE * width_m**2
    if narrow and (len(room.neighbors) >= 2 or room.area_m2 > HALLWAY_LENGTH_M * width_m):
        return replace(room, name=HALLWAY, score=0.5)
    return replace(room, name=UNNAMED)


def by_contents(room: Room, objects: Iterable[MapObject]) -> Room:
    name, score = max(uses_of(objects).items(), key=lambda pair: pair[1], default=("", 0.0))
    return replace(room, name=name, score=score) if score > room.score else room


def uses_of(objects: Iterable[MapObject]) -> dict[str, float]:
    """Each name that fits, with its score. A kind of object counts once, as far as it is sure."""
    sureness: dict[Words, float] = {}
    for item in objects:
        if clue := _clue(item.name):
            sureness[clue] = max(sureness.get(clue, 0.0), item.score)
    doubt: defaultdict[str, float] = defaultdict(lambda: 1.0)
    for clue, score in sorted(sureness.items()):
        for name, weight in _EVIDENCE[clue].items():
            doubt[name] *= 1 - weight * score
    return {name: 1 - left for name, left in doubt.items() if 1 - left >= MIN_SCORE}


@lru_cache(8192)
def _clue(name: str) -> Words:
    """The longest ending of the name that is known: a `double bed` is a bed, a `bed lamp` not."""
    words = words_of(name)
    return next((words[n:] for n in range(len(words)) if words[n:] in _EVIDENCE), ())
