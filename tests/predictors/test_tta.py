import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.models.config import InputSizes
from cos_cli.predictors.postprocessing import RawPrediction
from cos_cli.predictors.preprocessing import View, resize_square
from cos_cli.predictors.tta import predict_with_tta


@given(x=st.integers(0, 260), y=st.integers(0, 170), size=st.integers(12, 40))
def test_augmented_views_are_mapped_back_to_image_coordinates(x, y, size):
    pixels, view_shapes = np.zeros((210, 300, 3), np.uint8), []
    pixels[y : y + size, x : x + size] = 255

    def predict_views(views, input_size):
        view_shapes.extend(view.pixels.shape for view in views)
        return [
            RawPrediction(resize_square(view.pixels[..., 0], input_size).astype(np.float32) / 16 - 8, 0.0)
            for view in views
        ]

    logits, _ = predict_with_tta(predict_views, View(pixels, None), InputSizes(standard=256, best=320))
    actual, expected = logits > 0, resize_square(pixels[..., 0], 320) > 127
    assert (actual & expected).sum() / (actual | expected).sum() > 0.8
    assert len(view_shapes) == 4 and view_shapes[-1] < view_shapes[0]
