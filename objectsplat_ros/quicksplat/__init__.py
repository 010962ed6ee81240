"""QuickSplat's learned initializer, densifier and optimizer."""
