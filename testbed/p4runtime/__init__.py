"""The control plane's two ends."""
