"""One row for each model. Importing this is cheap: nothing here needs torch."""

from dataclasses import dataclass
from functools import cache

from vqattack.errors import UsageError, unknown


@dataclass(frozen=True)
class HubFile:
    """A file in a Hugging Face repository."""

    repository: str
    filename: str
    sha256: str | None = None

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
    git_blob: str | None = None
    """Git's own checksum of it."""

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
    """Where it can be cut, the usual place first. `score` is the whole model."""
    source: HubFile | WebFile
    licence: str
    paper: str


STAGES = ("layer1", "layer2", "layer3", "layer4")
TIMM = "timm:"
PYIQA = "chaofengc/IQA-PyTorch-Weights"
PYIQA_LICENCE = "PolyForm Noncommercial 1.0.0"
GITHUB = "https://raw.githubusercontent.com"
TARGET_BACKBONE = "resnet50.tv_in1k"


def _imagenet(name: str, licence: str, sha256: str) -> Model:
    source = HubFile(f"timm/{name}", "model.safetensors", sha256)
    family = name.partition(".")[0]
    return Model(name, "ImageNet classifier", family, STAGES, source, licence, "He et al. 2016")


_ROWS = (
    _imagenet(
        "resnet50.a1_in1k",
        "Apache-2.0",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    _imagenet(
        TARGET_BACKBONE,
        "BSD-3-Clause",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    _imagenet(
        "resnet18.a1_in1k",
        "Apache-2.0",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    _imagenet(
        "resnet18.tv_in1k",
        "BSD-3-Clause",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
    Model(
        "clip",
        "OpenAI's CLIP ViT-B/32",
        "clip",
        ("embedding",),
        HubFile(
            "timm/vit_base_patch32_clip_224.openai",
            "open_clip_model.safetensors",
            "e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31",
        ),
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
            f"{GITHUB}/GZHU-DVL/TiVQA/00372a5af7f8bdd4bb54947896f38e7f8cff04c9/models/"
            "TiVQA-KoNViD-1k-44--0.52--16--248--64--LBP_10_4",
            git_blob="2289bfe6b026b1e0d8720163217619ae9caaee74",
        ),
        "research use only",
        "Zhang and Wang 2022",
    ),
)
MODELS = {row.name: row for row in _ROWS}


def is_row(spec: object) -> bool:
    """Tell a model that vqattack builds itself from a user's own."""
    return isinstance(spec, str) and (spec in MODELS or spec.startswith(TIMM))


def model(name: str) -> Model:
    """Return a model's row. `timm:NAME` has one too, and is the table's own where that has it."""
    if name.startswith(TIMM):
        return MODELS.get(name.removeprefix(TIMM)) or _timm_row(name.removeprefix(TIMM))
    if name not in MODELS:
        raise unknown("model", name, [*MODELS, f"{TIMM}NAME"])
    return MODELS[name]


@cache
def _timm_row(name: str) -> Model:
    import timm

    known = timm.list_pretrained()
    if name not in known and not (timm.is_model_pretrained(name) and "." not in name):
        raise unknown("timm model", name, known)
    config = timm.get_pretrained_cfg(name)
    if (tagged := f"{name.partition('.')[0]}.{config.tag}") in MODELS:
        return MODELS[tagged]
    if not config.hf_hub_id:
        raise UsageError(f"timm's {name} is not on the Hugging Face hub")
    file = (config.hf_hub_filename or "pytorch_model.bin").replace("pytorch_model.bin", "model")
    source = HubFile(config.hf_hub_id, file if "." in file else f"{file}.safetensors")
    taps = tuple(f"layer{number}" for number in (*range(1, 48), 0))
    return Model(TIMM + tagged, "from timm", "timm", taps, source, config.license or "", "")


def rows_behind(spec: object) -> tuple[str, ...]:
    """Return the rows whose weights a model or metric needs: none for one outside the table."""
    if not is_row(spec):
        return ()
    row = model(str(spec))
    return (row.name, TARGET_BACKBONE) if row.family == "head" else (row.name,)
