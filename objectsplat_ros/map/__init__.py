"""What the map holds, on the device, in pages and in its file."""
