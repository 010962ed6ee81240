"""Messages to frames: camera models, image decoding and transforms."""
