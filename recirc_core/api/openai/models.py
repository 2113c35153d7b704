"""The protocol knows only models. So `NAME` is a plain one, and `NAME@14:4:0.05` has a setting."""

from contextlib import suppress
from typing import NamedTuple

from recirc_core.errors import InputError
from recirc_core.serving.catalog import Catalog, ModelInfo
from recirc_core.setting_parser import MIXER_PART, parse_after_model_name, write_model_name
from recirc_core.settings import Setting


class UnknownModel(InputError):
    """A name is of no offered model, or its setting is not one that the model can take."""


class NamedModel(NamedTuple):
    info: ModelInfo
    setting: Setting | None


def model_named(catalog: Catalog, name: str) -> NamedModel:
    try:
        # A folder's own name may have an @ in it.
        if name in catalog.names or "@" not in name:
            return NamedModel(catalog.info(name), None)
        model, _, written = name.rpartition("@")
        info = catalog.info(model)
        if written.startswith(MIXER_PART):
            return NamedModel(info, catalog.mixer(model, written.removeprefix(MIXER_PART)))
        return NamedModel(info, parse_after_model_name(written, info.layers))
    except InputError as error:
        raise UnknownModel(str(error)) from None


def listed_names(catalog: Catalog) -> list[str]:
    """Name each model plainly, and then under its presets, its showcases' loops and its mixers."""
    names = []
    for model in catalog.names:
        with suppress(InputError):  # A model that can't be read is not on offer.
            info = catalog.info(model)
            settings: list[Setting] = [named.setting for named in info.settings]
            settings += (
                [found.setting for found in info.showcases.holding] if info.showcases else []
            )
            settings += info.listed_mixers
            names += [model, *(write_model_name(model, setting) for setting in settings)]
    return list(dict.fromkeys(names))
