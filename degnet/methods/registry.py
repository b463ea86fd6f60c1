"""Methods by name."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

from degnet.errors import DegnetError, listed
from degnet.methods import fine_tuning, published
from degnet.methods.method import Method
from degnet.methods.plus import recipe
from degnet.settings import Overrides, values_of

ENTRY_POINT_GROUP = "degnet.methods"

# The rows of a report follow this order, from the bottom up.
METHODS: dict[str, Method[Any]] = {
    "degnet-plus": recipe.DEGNET_PLUS,
    "ft-augmented": recipe.FT_AUGMENTED,
    "degnet": published.DEGNET,
    "degnet-no-diversity": published.DEGNET_NO_DIVERSITY,
    "degnet-separate": published.DEGNET_SEPARATE,
    "tohan-augmented": published.TOHAN_AUGMENTED,
    "tohan": published.TOHAN,
    "st-fada": published.ST_FADA,
    "t-fada": published.T_FADA,
    "s-fada": published.S_FADA,
    "dkdhtl": fine_tuning.DKDHTL,
    "shot": fine_tuning.SHOT,
    "ft-full": fine_tuning.FT_FULL,
    "ft": fine_tuning.FT,
    "wa": fine_tuning.WA,
}


def register_method(name: str, method: Method[Any]) -> None:
    """Make `method` available by name in this process."""
    if name in METHODS:
        raise DegnetError(f"There is a method '{name}' already. Choose another name.")
    METHODS[name] = method


def method_names() -> list[str]:
    return [*METHODS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - METHODS.keys())]


def settings_by_method(methods: Iterable[str], settings: Overrides) -> dict[str, dict[str, Any]]:
    """Hand each setting to those of `methods` that have it."""
    shares = {
        name: {
            key: settings[key] for key in values_of(find_method(name).settings) if key in settings
        }
        for name in methods
    }
    if not shares:
        raise DegnetError("Name at least one method.")
    if unused := set(settings).difference(*shares.values()):
        raise DegnetError(f"None of {listed(shares)} has the setting {listed(sorted(unused))}.")
    return shares


def find_method(name: str) -> Method[Any]:
    """A built-in or registered method, or one that an installed package offers."""
    if name in METHODS:
        return METHODS[name]
    if name not in method_names():
        raise DegnetError(f"Unknown method '{name}'. Choose one of: {', '.join(method_names())}.")
    offer = entry_points(group=ENTRY_POINT_GROUP)[name]
    try:
        method: Method[Any] = offer.load()
    except (ImportError, AttributeError) as error:
        raise DegnetError(
            f"Method '{name}' cannot be loaded from {offer.value}: {error}."
        ) from error
    return method
