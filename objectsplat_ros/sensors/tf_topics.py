"""Which tf and tf_static topics are the camera's robot's."""

from objectsplat_ros.settings.input import InputSettings


def is_static(tf_topic: str) -> bool:
    return tf_topic.endswith("tf_static")


def namespace_of(topic: str) -> str:
    return topic.rpartition("/")[0] or "/"


def own_tf_topics(settings: InputSettings) -> list[str]:
    """Those of the namespace that was named, or else of every namespace above the images.

    Other robots have the same frame names, so their transforms must stay out.
    """
    parts = [part for part in (settings.tf_namespace or settings.image_topic).split("/") if part]
    depths = [len(parts)] if settings.tf_namespace else range(max(len(parts), 1))
    return [
        "/".join(["", *parts[:depth], name]) for depth in depths for name in ("tf", "tf_static")
    ]
