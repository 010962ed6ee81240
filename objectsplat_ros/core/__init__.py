"""What every stage shares: cameras, transforms, frames, keyframes, tiles and kernels."""
