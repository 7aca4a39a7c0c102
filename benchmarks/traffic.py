"""Count the bytes that IC2VQA moves for a 1080p frame in float16 with `--compile`, running nothing.

The count is Inductor's own, after it has fused the step as it would for a CPU.
"""

from contextlib import suppress
from functools import partial
from unittest.mock import patch

import torch
from torch._inductor.exc import InductorError
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode

from vqattack.attacks.gradient.losses import Losses
from vqattack.attacks.windows import Window, upload
from vqattack.check.bench import RandomModels, scene, start, video_layout
from vqattack.config.presets import load_preset
from vqattack.models.compiling import traced
from vqattack.models.preprocess import ResizeAndCrop
from vqattack.models.runtime import Runtime

FRAMES = 6
ADAM_PASSES = 9
"""Adam reads four tensors and writes three; the clamp reads one and writes it."""


def compiled_bytes(graph: torch.fx.GraphModule, inputs: tuple) -> int:
    counts = []

    def count(lowering: GraphLowering) -> None:
        lowering.init_wrapper_code()
        lowering._update_scheduler()
        counts.append(lowering.count_bytes()[0])
        raise InterruptedError

    stop = patch.object(GraphLowering, "compile_to_module", count)
    with stop, suppress(InductorError), torch.backends.mkldnn.flags(enabled=False):
        torch.compile(graph, options={"fx_graph_cache": False})(*inputs)
    return counts[0]


def main() -> None:
    models, layout = RandomModels(Runtime("cpu", "full")), video_layout(1920, 1080)
    models.dtype, method, total = torch.float16, load_preset().method, 0.0
    run = start(models, layout)
    window = Window(0, upload(scene(layout, FRAMES), models.device), run.budget)
    shares, previous = (run.budget.shares(frames, colour=True) for frames in (FRAMES, 1))
    ResizeAndCrop(224, "bicubic")(window[:1].shown)  # Fills a cache, which must hold real tensors.
    for objective in method.objectives(run):
        # A CPU is slow in float16, and only the clean features' shape matters.
        with FakeTensorMode(allow_non_fake_inputs=True):
            shape = objective.network(torch.empty(FRAMES, 3, 1080, 1920))
        features = torch.empty_strided(shape.shape, shape.stride(), dtype=shape.dtype)
        objective.batch, objective.reference = FRAMES, lambda _, features=features: features
        losses = Losses(run, method, [objective], window, previous)
        inputs = losses.inputs([objective], shares)
        step = compiled_bytes(traced(partial(losses.step, [objective]), *inputs), inputs)
        moved = (step + ADAM_PASSES * sum(s.nbytes for s in shares)) * method.iters / FRAMES / 1e9
        print(f"{objective.label}: {moved:.1f} GB")
        total += moved
    print(f"a frame: {total:.1f} GB")


if __name__ == "__main__":
    main()
