"""What all settings share: strict keys and readable errors."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Self, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from hotdist.errors import InputError
from hotdist.wording import did_you_mean


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


OptionalPath = Annotated[str | None, BeforeValidator(_path_as_text)]


class Settings(BaseModel):
    """A frozen group of options. A field's description is its help text."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def flag(cls, name: str) -> str:
        """Return a field's flag. A list repeats its flag, which is named in the singular."""
        if get_origin(cls.model_fields[name].annotation) in (list, tuple):
            name = name.removesuffix("s")
        return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Validate `values`, or name the first key at fault, with `where` in front of it."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            fault = error.errors()[0]
            key = where + ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                hint = did_you_mean(str(fault["loc"][-1]), cls.model_fields)
                raise InputError(f"Unknown setting '{key}'.{hint}") from None
            reason = fault["msg"].removeprefix("Value error, ")
            if not fault["loc"]:
                raise InputError(reason) from None
            given = "" if fault["type"] == "missing" else f" (got {fault['input']!r})"
            raise InputError(f"Setting '{key}': {reason}{given}.", setting=key) from None

    @classmethod
    def parse_apart(
        cls, options: Mapping[str, Any], others: type["Settings"]
    ) -> tuple[Self, dict[str, Any]]:
        """Return these settings, and the options that belong to `others`."""
        known = [*cls.model_fields, *others.model_fields]
        for name in options.keys() - known:
            raise InputError(f"Unknown setting '{name}'.{did_you_mean(name, known)}")
        rest = {name: value for name, value in options.items() if name not in cls.model_fields}
        return cls.parse({name: options[name] for name in options.keys() - rest}), rest
