"""Settings of segmentation, object identity and names."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class ObjectSettings:
    enabled: bool = setting(True, "Give surfaces object ids.")
    voting: str = setting(
        "majority",
        "How an anchor's id follows from the masks that saw it.",
        choices=("majority", "probability", "correspondence"),
    )
    id_weight: float = setting(
        0.1,
        "Weight of the loss on rendered ids, which sharpens outlines; 0 turns it off.",
        limits=(0.0, 10.0),
    )
    views: float = setting(
        6.0,
        "Segmented views that each surface should get; more is slower and more accurate.",
        limits=(1.0, 20.0),
        realtime=4.0,
    )
    mask_px: int = setting(
        448, "Image size for SAM. 1024 is sharper and eight times the work.", limits=(256, 1024)
    )
    prompts: int = setting(
        36, "Most prompts that the segmenter tries on one keyframe.", limits=(1, 256), realtime=24
    )
    naming: bool = setting(True, "Name objects and answer text queries; this loads SigLIP too.")
    crops: int = setting(1, "Most objects that are embedded from one keyframe.", limits=(1, 64))
    vocabulary: str = setting(
        "", "Text file of object names, one on each line; empty for the built-in list."
    )
    box_model: str = setting("google/owlvit-base-patch32", "Hub name or folder of OWL-ViT.")
    mask_model: str = setting("facebook/sam2.1-hiera-tiny", "Hub name or folder of SAM 2.1.")
    name_model: str = setting("google/siglip-base-patch16-224", "Hub name or folder of SigLIP.")
