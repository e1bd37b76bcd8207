import pytest

from cos_cli import CosError
from cos_cli.models.presets import load_preset


def test_preset_file_inherits_from_base_and_overrides_only_listed_keys(tmp_path):
    (tmp_path / "parent.toml").write_text('base = "multicos-paper"\n[model.segmentor]\ngate = false\n')
    (tmp_path / "custom.toml").write_text('base = "parent.toml"\r\ntraining.epochs = 3\r\n', "utf-8-sig")
    custom, base = load_preset(tmp_path / "custom.toml"), load_preset("multicos-paper")
    assert (custom.name, custom.training.epochs, custom.model.segmentor.gate) == ("custom", 3, False)
    assert (custom.model.encoder, custom.training.batch_size) == (
        base.model.encoder,
        base.training.batch_size,
    )


@pytest.mark.parametrize(
    ("preset_text", "expected_message"),
    [
        ('base = "multicos"\ntraining.epoch = 3', "unknown field `epoch`"),
        ('base = "multicos"\ntraining.sides = [100]', "multiple of 32"),
        ('base = "multicos"\ntraining.batch = 6', "multiple of micro_batch"),
        ('base = "multicos"\nmodel.encoder = false', "needs an encoder"),
        ('base = "multicos"\ntraining.augmentation = false', "training.augmentation"),
        ('base = "custom.toml"', "extends itself"),
        ('base = "sinet"', "multicos-paper"),
        ("base = ", "not valid TOML"),
    ],
)
def test_invalid_preset_error_names_the_cause(tmp_path, preset_text, expected_message):
    (tmp_path / "custom.toml").write_text(preset_text)
    with pytest.raises(CosError, match=expected_message):
        load_preset(tmp_path / "custom.toml")
