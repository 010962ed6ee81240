"""What anyone knows of the built-in names. A name that is not here has no traits."""

import numpy as np

# The least and the greatest length of a whole one's longest side, in metres.
_LENGTHS_M = {
    (0.03, 0.2): "light switch, power socket, smoke detector, computer mouse, smartphone, mug, "
    "paper cup, apple, sponge, tape, pen",
    (0.05, 0.3): "drinking glass, can, jar, banana, cutlery, scissors, remote control, camera, "
    "headphones, soap dispenser, candle, fruit",
    (0.1, 0.4): "bottle, bowl, plate, book, paper, paper towels, snack packet, bread, shoe, hat, "
    "kettle, telephone, power drill",
    (0.05, 0.6): "toy, ball, hand tool, faucet, clock",
    (0.2, 0.55): "laptop, keyboard, toaster, coffee machine, cooking pot, frying pan, "
    "cutting board, tray, bucket, handbag",
    (0.2, 0.8): "basket, plastic crate, plastic bag, backpack, pillow, toolbox, cat, "
    "fire extinguisher, trash can",
    (0.1, 1.2): "cardboard box, vase, loudspeaker, air vent, sign, towel, clothes, ceiling light",
    (0.35, 0.9): "microwave, printer, computer monitor, stool, nightstand, suitcase, sink, "
    "traffic cone",
    (0.55, 1.0): "toilet, oven, stove, dishwasher, washing machine, barrel",
    (0.6, 1.3): "chair, office chair, armchair, guitar, coffee table",
    (0.3, 1.3): "umbrella, vacuum cleaner, fan, dog, robot",
    (0.2, 2.0): "picture, poster, lamp, sculpture, mirror",
    (0.15, 2.8): "potted plant",
    (0.5, 2.0): "television, radiator, chest of drawers, cart, fireplace, blanket",
    (0.9, 2.0): "refrigerator, locker, desk, bicycle, broom, pallet, person",
    (1.3, 2.3): "bathtub, piano, shower",
    (1.7, 2.6): "door, door frame, bed, elevator",
    (0.6, 3.5): "table, bench, whiteboard, window, window blind, curtain, bookcase, rug",
    (1.3, 3.8): "sofa, wardrobe, ladder, pillar",
    (0.4, 5.0): "cabinet, shelf, kitchen counter",
    (1.0, 8.0): "stairs, handrail",
}
_LENGTH_OF = {name: span for span, names in _LENGTHS_M.items() for name in names.split(", ")}
MISSHAPEN = -2.0  # log odds against a name whose things have another shape
_TOO_LONG, _TOO_SHORT = 0.25, 0.4  # spreads of the log ratio; a thing is often seen only in part

# A box round one of these is mostly filled by what lies before or beyond it.
BACKDROPS = ("wall", "floor", "ceiling", "door frame")
# What they show is not in the room.
DEPICTING = (
    "picture",
    "poster",
    "television",
    "computer monitor",
    "laptop",
    "mirror",
    "book",
    "paper",
    "sign",
)
# They can lie flush with a wall, so geometry alone takes them for one.
FLUSH = (
    *("picture", "poster", "television", "mirror", "whiteboard", "radiator", "refrigerator"),
    *("door", "window", "window blind", "curtain", "cabinet", "wardrobe", "bookcase", "locker"),
)
UPHOLSTERED = ("sofa", "chair")
OPENINGS = ("door", "door frame", "window", "window blind", "curtain")
# They can be mapped as a sheet that has no depth to speak of.
THIN = (
    *FLUSH,
    *BACKDROPS,
    *("air vent", "light switch", "power socket", "ceiling light", "smoke detector", "sign"),
    *("table", "desk", "coffee table", "shelf", "kitchen counter", "elevator", "stove", "oven"),
    *("dishwasher", "rug", "blanket", "towel", "clothes", "clock", "computer monitor", "laptop"),
    *("keyboard", "smartphone", "remote control", "cable", "plate", "tray", "cutlery"),
    *("cutting board", "paper towels", "book", "paper", "pen", "scissors", "hand tool"),
)
# What the detector calls a plant's pot, when it boxes that alone.
POTS = ("vase", "cooking pot", "bucket", "trash can", "barrel", "basket", "bowl")
PLANT = "potted plant"
# A general name, and the names that it covers. It is given where none of those stands out.
KINDS = {
    "chair": ("chair", "office chair", "armchair"),
    "table": ("table", "desk", "coffee table"),
    "cabinet": ("cabinet", "chest of drawers", "wardrobe", "nightstand", "locker"),
    "shelf": ("shelf", "bookcase"),
    "picture": ("picture", "poster"),
    "lamp": ("lamp", "ceiling light"),
    "telephone": ("telephone", "smartphone"),
    "screen": ("television", "computer monitor"),
    "fruit": ("fruit", "apple", "banana"),
    "cup": ("mug", "paper cup", "drinking glass"),
    "dish": ("plate", "bowl"),
    "box": ("cardboard box", "plastic crate", "toolbox"),
    "bag": ("backpack", "handbag", "suitcase", "plastic bag"),
}


def kind_of(name: str) -> str:
    return next((kind for kind, names in KINDS.items() if name in names), name)


def length_spans(names: list[str]) -> np.ndarray:
    """[N, 2] for `log_fit`."""
    return np.array([_LENGTH_OF.get(name.lower(), (1e-3, 1e3)) for name in names])


def log_fit(spans_m: np.ndarray, length_m: float, slack_m: float) -> np.ndarray:
    """0 for the names that allow a length, and ever less the more absurd it is for them.

    A measured length may be too great by `slack_m`.
    """
    short = np.log(np.maximum(spans_m[:, 0] / length_m, 1)) / _TOO_SHORT
    long = np.log(np.maximum(length_m / (spans_m[:, 1] + slack_m), 1)) / _TOO_LONG
    return -(short**2 + long**2) / 2
