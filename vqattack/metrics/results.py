"""What scoring and comparing return. Importing this is cheap."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """One metric's score for one video."""

    metric: str
    score: float
    frames: int
    lower_is_better: bool
    per_frame: list[float] | None


def gain_of(clean: float, attacked: float, *, lower_is_better: bool) -> float:
    """Return how much better a score became. Equal scores gain nothing, even infinite ones."""
    return 0.0 if attacked == clean else clean - attacked if lower_is_better else attacked - clean


@dataclass(frozen=True)
class Gain:
    """A metric's scores before and after an attack."""

    metric: str
    clean: float
    attacked: float
    gain: float
    """How much better the attacked video scores: the fall, for a metric where lower is better."""
    lower_is_better: bool
    threat_model: str | None = None

    @classmethod
    def between(cls, clean: Score, attacked: Score, threat_model: str | None = None) -> "Gain":
        lower = clean.lower_is_better
        gain = gain_of(clean.score, attacked.score, lower_is_better=lower)
        return cls(clean.metric, clean.score, attacked.score, gain, lower, threat_model)


@dataclass(frozen=True)
class Price:
    """What an attack costs a viewer. SSIM and VMAF are None for frames too small for them."""

    max_change: int
    psnr: float
    ssim: float | None
    vmaf: float | None
    flicker: float | None
    clean_bytes: int | None
    attacked_bytes: int | None
    vmaf_neg: float | None = None


@dataclass(frozen=True)
class Comparison:
    """An attacked video beside its original: each metric's gain, and the price."""

    clean: str
    attacked: str
    frames: int
    gains: list[Gain]
    price: Price
