"""Encoders that compute four feature levels from an image, at strides 4, 8, 16 and 32."""
