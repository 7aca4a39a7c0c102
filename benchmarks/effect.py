"""Check the default attack on a written file, over every frame, against a noise control.

python -m benchmarks.effect CLEAN ATTACKED
"""

import sys

import av
import torch
from torch import Tensor

from vqattack import Runtime, load_preset
from vqattack.attacks.library import Library
from vqattack.attacks.objectives import Cosine
from vqattack.attacks.windows import default_window
from vqattack.planes import Layout


def frames(path: str) -> Tensor:
    with av.open(path) as video:
        rgb = [
            torch.from_numpy(frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0)
        ]
    return torch.stack(rgb).permute(0, 3, 1, 2).contiguous() / 255


def main() -> None:
    clean, attacked = map(frames, sys.argv[1:3])
    layout = Layout(clean.shape[3], clean.shape[2], "rgb")
    signs = torch.randn(clean[:, :1].shape, generator=torch.Generator().manual_seed(0)).sign()
    noisy = (clean + signs * 10 / 255).clamp(0, 1)
    for cosine in Library(Runtime("cpu")).objectives(load_preset(), layout):
        assert isinstance(cosine, Cosine)
        ours, noise = (
            torch.cat(list(map(cosine.between, clean.split(1), other.split(1)))).mean()
            for other in (attacked, noisy)
        )
        print(f"{cosine.label}: cosine {ours:.3f}, against {noise:.3f} for luma noise")
    flicker = (attacked - clean).diff(dim=0).square().mean((1, 2, 3)).sqrt()
    boundary = torch.arange(1, len(clean)) % default_window(layout) == 0
    print(
        f"flicker at boundaries: {flicker[boundary].mean() / flicker[~boundary].mean():.2f} times"
    )


if __name__ == "__main__":
    main()
