"""`python -m vqattack.check`: is a device right, and how fast? It needs only torch and timm."""
