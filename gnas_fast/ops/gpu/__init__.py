"""What the GPU back ends of both operators share."""
