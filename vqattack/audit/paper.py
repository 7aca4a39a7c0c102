"""The figures of Gotin et al. (VISAPP 2025), as mean |PLCC| and |SRCC|, by preset and metric."""

_TABLE_1 = {
    "square": ((0.635, 0.579), (0.617, 0.564), (0.570, 0.521)),
    "attackvqa": ((0.335, 0.289), (0.429, 0.384), (0.479, 0.392)),
    "pgd-nima": ((0.578, 0.518), (0.546, 0.470), (0.531, 0.514)),
    "pgd-paq2piq": ((0.619, 0.571), (0.586, 0.341), (0.598, 0.516)),
    "pgd-spaq": ((0.544, 0.564), (0.608, 0.486), (0.480, 0.492)),
    "nima+clip": ((0.475, 0.453), (0.369, 0.348), (0.426, 0.419)),
    "paq2piq+clip": ((0.450, 0.404), (0.414, 0.396), (0.459, 0.428)),
    "spaq+clip": ((0.404, 0.311), (0.390, 0.299), (0.439, 0.366)),
}
_TABLE_2 = {"cross-layer": (0.849, 0.800), "no-temporal": (0.472, 0.430), "": (0.515, 0.354)}


def table_1(attack: str, metric: str) -> tuple[float, float] | None:
    """`resnet+clip` stands in for the paper's attack on SPAQ."""
    row = _TABLE_1.get(attack.replace("resnet+", "spaq+"), ())
    return dict(zip(("vsfa", "mdtvsfa", "tivqa"), row, strict=False)).get(metric)


def table_2(attack: str, metric: str) -> tuple[float, float] | None:
    return _TABLE_2.get(attack.partition(":")[2]) if metric == "vsfa" else None
