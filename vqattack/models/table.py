"""One row for each model. Importing this is cheap: nothing here needs torch."""

from dataclasses import dataclass
from pathlib import Path

from vqattack.errors import unknown


@dataclass(frozen=True)
class HubFile:
    """A file in a Hugging Face repository."""

    repository: str
    filename: str

    @property
    def local_name(self) -> str:
        # timm gives every model's file the same name.
        if self.repository.startswith("timm/"):
            return f"{self.repository.removeprefix('timm/')}/{self.filename}"
        return self.filename

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/main/{self.filename}"


@dataclass(frozen=True)
class WebFile:
    """A file at a fixed address, with its checksum where one is known."""

    url: str
    sha256: str | None = None

    @property
    def local_name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Model:
    """A set of weights and the network that takes them."""

    name: str
    about: str
    family: str
    """The key of its builder in `networks.BUILDERS`; video metrics' heads are `head`."""
    taps: tuple[str, ...]
    """Where it can be cut, shallowest first. `score` is the whole model."""
    source: HubFile | WebFile
    licence: str
    paper: str


STAGES = ("layer1", "layer2", "layer3", "layer4")
PYIQA = "chaofengc/IQA-PyTorch-Weights"
PYIQA_LICENCE = "PolyForm Noncommercial 1.0.0"
GITHUB = "https://raw.githubusercontent.com"
DIRECTIONS = Path(__file__).with_name("directions.safetensors")
TARGET_BACKBONE = "resnet50.tv_in1k"


def _imagenet(name: str, licence: str) -> Model:
    source = HubFile(f"timm/{name}", "model.safetensors")
    family = name.partition(".")[0]
    return Model(name, "ImageNet classifier", family, STAGES, source, licence, "He et al. 2016")


_ROWS = (
    _imagenet("resnet50.a1_in1k", "Apache-2.0"),
    _imagenet(TARGET_BACKBONE, "BSD-3-Clause"),
    _imagenet("resnet18.a1_in1k", "Apache-2.0"),
    _imagenet("resnet18.tv_in1k", "BSD-3-Clause"),
    Model(
        "clip",
        "OpenAI's CLIP ViT-B/32",
        "clip",
        ("embedding",),
        HubFile("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"),
        "MIT",
        "Radford et al. 2021",
    ),
    Model(
        "spaq",
        "ResNet-50 of pyiqa's topiq_nr-spaq",
        "spaq",
        (*STAGES, "score"),
        HubFile(PYIQA, "cfanet_nr_spaq_res50-a7f799ac.pth"),
        PYIQA_LICENCE,
        "Fang et al. 2020; Chen et al. 2024",
    ),
    Model(
        "nima",
        "NIMA, Inception-ResNet-v2 trained on AVA",
        "nima",
        ("pool", "classifier", "score"),
        HubFile(PYIQA, "NIMA_InceptionV2_ava-b0c77c00.pth"),
        PYIQA_LICENCE,
        "Talebi and Milanfar 2018",
    ),
    Model(
        "paq2piq",
        "PaQ-2-PiQ, ResNet-18 with RoI pooling",
        "paq2piq",
        ("body", "roi_pool", "score"),
        HubFile(PYIQA, "P2P_RoIPoolModel-fit.10.bs.120-ca69882e.pth"),
        PYIQA_LICENCE,
        "Ying et al. 2020",
    ),
    Model(
        "vsfa",
        f"VSFA's head, on {TARGET_BACKBONE}",
        "head",
        ("score",),
        WebFile(
            f"{GITHUB}/lidq92/VSFA/b78751b58b05321aea0f13ee913b4bee1531a233/models/VSFA.pt",
            "07ce3eab277f3351b989f8d9b39fd22507262a9daf05a309eee4106ab2a0e57b",
        ),
        "MIT",
        "Li et al. 2019",
    ),
    Model(
        "mdtvsfa",
        f"MDTVSFA's head, on {TARGET_BACKBONE}",
        "head",
        ("score",),
        WebFile(
            f"{GITHUB}/lidq92/MDTVSFA/1460fb21d8e8cf1493331edee5a0082dd6bbf2ff/models/MDTVSFA.pt",
            "d5dd4fdf69ad4ee0e7f15caca1b5346d30e4d24a67fbbfd2e3fe434cbf5458c7",
        ),
        "MIT",
        "Li et al. 2021",
    ),
    Model(
        "tivqa",
        f"TiVQA's KoNViD-1k head, on {TARGET_BACKBONE}",
        "head",
        (),
        WebFile(
            f"{GITHUB}/GZHU-DVL/TiVQA/00372a5/models/"
            "TiVQA-KoNViD-1k-44--0.52--16--248--64--LBP_10_4"
        ),
        "research use only",
        "Zhang and Wang 2022",
    ),
)
MODELS = {row.name: row for row in _ROWS}


def model(name: str) -> Model:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def name_of(spec: object) -> str:
    """Return what a model or metric is called in results, given its name or the object itself."""
    return spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)


def rows_behind(name: str) -> tuple[str, ...]:
    """Return the rows whose weights a model or metric needs: none for one outside the table."""
    if name not in MODELS:
        return ()
    return (name, TARGET_BACKBONE) if MODELS[name].family == "head" else (name,)
