"""What the map remembers: keyframes, anchors and where they are placed."""
