"""What built-in presets were in earlier releases, so that outputs made with them stay ours."""

from pathlib import Path

from vqattack.config.presets import Preset, built_in, load_preset


def earlier_forms(preset: Preset) -> list[Preset]:
    """Return a built-in preset as each release that differed had it, with the user's changes."""
    if (
        preset.name not in built_in()
        or preset.keys != load_preset(preset.name).keys | preset.changes
    ):
        return []
    files = Path(__file__).parent.glob(f"*/{preset.name}.toml")
    return [load_preset(file).with_keys(**preset.changes) for file in files]
