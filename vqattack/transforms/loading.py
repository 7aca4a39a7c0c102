"""From a transform's name to the transform."""

from vqattack.models.cache import Models
from vqattack.models.imports import Spec
from vqattack.transforms.base import Transform
from vqattack.transforms.codec import Codec
from vqattack.transforms.defences import BUILT_IN, UserDefence
from vqattack.transforms.names import parse_transform
from vqattack.video.options import Encoding


def load_transform(spec: Spec, models: Models) -> Transform:
    match parse_transform(spec):
        case Encoding() as encoding:
            return Codec(encoding)
        case (name, setting):
            return BUILT_IN[name](setting)
    return UserDefence(models.user_model(spec))
