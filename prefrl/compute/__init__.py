"""What this process computes with: its hardware, its random streams, and the encoders of inputs."""
