"""What to train: a method and its settings, as plain data."""

from typing import Annotated, Literal, get_args

import msgspec

from edgeda.core.errors import UsageError
from edgeda.core.kinds import Kind

Alignment = Literal["dann", "coral", "dan", "jdot"]
DarsdPart = Literal["basis", "adv", "self", "anti"]
ADAPTING = ("auto", "darsd", *get_args(Alignment), "two-stage", "step-by-step")


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A setting left at None is the method's own.

    `align` is the loss on the routes `two-stage` and `step-by-step`. `paper` gives a named method
    its paper's plain network and no augmentation, which `augment` brings back. `without` switches
    parts of DARSD off; `basis` is its m, and the two weights are its lambdas. `holdout` is the
    share of the source that is kept out of training. `kind` says what the signal is. `precision`
    is the encoder's arithmetic during training.
    """

    method: str = "auto"
    encoder: str | None = None
    steps: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | None = None
    batch: Annotated[int, msgspec.Meta(ge=2, le=4096)] | None = None
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    kind: Kind | None = None
    align: Alignment = "dann"
    without: tuple[DarsdPart, ...] = ()
    augment: bool = False
    holdout: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.15
    paper: bool = False
    basis: Annotated[int, msgspec.Meta(ge=2, le=4096)] = 24
    anti_weight: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.5
    adv_weight: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.5

    def __str__(self) -> str:
        """The text that `parse_recipe` reads."""
        settings = ",".join(
            f"{key}={'+'.join(value) if key == 'without' else value}"
            for key, value in msgspec.to_builtins(self).items()
            if key != "method"
        )
        return f"{self.method}:{settings}" if settings else self.method

    def changed(self, **settings: object) -> "Recipe":
        """A checked copy. Values may be text, as on a command line."""
        try:
            return msgspec.convert(msgspec.structs.asdict(self) | settings, Recipe, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"A training setting cannot be used: {str(error).replace('$.', '')}.",
                "`edgeda train --help` lists the settings and their values.",
            ) from error


def parse_recipe(text: str, base: Recipe | None = None) -> Recipe:
    """Read `method` or `method:key=value,key=value`; a bare key is true, and `+` joins a list."""
    method, _, rest = text.lower().partition(":")
    settings: dict[str, object] = {"method": method.strip()}
    for setting in filter(None, rest.split(",")):
        key, _, value = (part.strip() for part in setting.partition("="))
        given = value.split("+") if key == "without" else value
        settings[key.replace("-", "_")] = given if "=" in setting else True
    return (base or Recipe()).changed(**settings)


def round_recipe(text: str) -> Recipe:
    """The recipe for a round of adaptation. A gateway can check it without importing torch."""
    recipe = parse_recipe(text)
    if recipe.method not in ADAPTING:
        raise UsageError(
            f"There is no method '{recipe.method}' that adapts.",
            f"Use one of {', '.join(ADAPTING)}.",
        )
    return recipe
