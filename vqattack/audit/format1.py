"""Taking over the cells that 0.1.0 got right.

It judged every clip by its opening, did not check users' code, and scored a full-reference
metric after a codec against the wrong video. Other cells of its journal still hold.
"""

from collections.abc import Sequence

from vqattack.audit.cells import Cell, preset_of
from vqattack.audit.grid import LOSSLESS, Grid
from vqattack.audit.store import Store
from vqattack.audit.tasks import Clip
from vqattack.batch.journal import Journal
from vqattack.config.identity import code_identity
from vqattack.config.settings import source_of
from vqattack.metrics.names import LEARNED, is_built_in
from vqattack.system.serial import digest


def adopt(grid: Grid, store: Store, journal: Journal, clip: Clip, cells: Sequence[Cell]) -> bool:
    """Record the old results of one attack, and return whether they cover all of `cells`."""
    cell, entries = cells[0], journal.read()
    if cell.attack in clip.elsewhere or cell.on_compressed or clip.sha256 in store.restarts:
        return False
    preset = preset_of(grid, cell).with_keys(iters=cell.iters[0])
    settings, metrics = grid.settings(preset, cell.target), list(grid.metrics.values())
    if not all(map(is_built_in, settings.models)) or settings.preset.is_users_own:
        return False
    weights = grid.runtime.checkpoints(map(source_of, metrics))
    scoring = digest([[code_identity(each) for each in metrics], weights, grid.reading, grid.size])
    attack = digest([settings.identity(), settings.checkpoints()])
    numbers = entries[store.excerpt(clip, cell.target)][-1]["numbers"]
    attacked, missing = store.attacked(clip, cell), len(cells) * len(cell.codecs)
    for codec in cell.codecs:
        old = next(reversed(entries.get(digest([scoring, clip.sha256, codec, attack]), ())), None)
        if old is None or numbers != list(range(old["frames"])):
            return False
        journal.append(
            attacked, {"queries": old["queries"], "seconds": old["seconds"], "doubts": []}
        )
        # Its two lossless files came from different encoders.
        sizes = dict.fromkeys(("clean_bytes", "attacked_bytes") if codec == LOSSLESS else ())
        price = old["price"] | sizes | {"psnr": old["price"]["psnr"] or "inf"}
        journal.append(store.price(attacked, codec), {"price": price})
        scores = {gain["metric"]: gain["attacked"] for gain in old["gains"]}
        for target in (each.target for each in cells):
            sound = target.metric in LEARNED or (
                is_built_in(grid.metrics[target.metric]) and codec == LOSSLESS
            )
            if sound and target.defence is None and scores.get(target.metric) is not None:
                journal.append(
                    store.scores(attacked, codec, target), {"scores": [scores[target.metric]]}
                )
                missing -= 1
    return not missing
