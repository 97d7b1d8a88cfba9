"""Read a JSON file into a model, and name a wrong field by its path in the file."""

import difflib
import json
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kassay.errors import ContractError

_SHOWN_ERRORS = 5
_NEARLY = 0.84


class Fields(BaseModel):
    """An object of a file. Other tools and backends have keys of their own, so only a near miss is refused."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, data: Any) -> Any:
        if isinstance(data, dict):
            absent = [name for name in cls.model_fields if name not in data]
            for key in sorted(data.keys() - cls.model_fields.keys()):
                for meant in difflib.get_close_matches(key.strip().lower(), absent, 1, _NEARLY):
                    raise ValueError(f"has the key {key!r}, which looks like a slip for {meant!r}")
        return data


Model = TypeVar("Model", bound=BaseModel)


def read_json(path: Path, code: str) -> Any:
    """`code` is the error code of any failure."""
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ContractError(code, f"Cannot read {path}: {error.strerror}.") from error
    except json.JSONDecodeError as error:
        raise ContractError(code, f"{path.name}:{error.lineno}:{error.colno} is not JSON: {error.msg}.") from error
    except UnicodeDecodeError as error:
        raise ContractError(code, f"{path.name} is not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise ContractError(code, f"{path.name} cannot be read: {error}.") from error


def validated(model: type[Model], data: object, file: str, code: str, where: str = "") -> Model:
    """`where` is the path of `data` in the file."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise ContractError(code, complaint(error, file, where)) from error


def complaint(error: ValidationError, file: str, where: str = "") -> str:
    lines = []
    # A list whose only item is invalid is also reported as too short.
    places = [each["loc"] for each in error.errors()]
    errors = [
        x for x in error.errors() if not any(len(y) > len(x["loc"]) and y[: len(x["loc"])] == x["loc"] for y in places)
    ]
    for each in errors[:_SHOWN_ERRORS]:
        path = (where + "".join(f"[{part}]" if type(part) is int else f".{part}" for part in each["loc"])).lstrip(".")
        if each["type"] == "missing":
            problem = "is missing"
        elif each["type"] == "value_error":
            problem = each["msg"].removeprefix("Value error, ")
        else:
            wanted = "should be an object" if each["type"] == "model_type" else each["msg"].removeprefix("Input ")
            problem = f"is {reprlib.repr(each['input'])}: {wanted}"
        lines.append(f"{file}: {path or 'the top level'} {problem}.")
    more = len(errors) - len(lines)
    return "\n".join(lines + [f"There are {more} more."] * (more > 0))


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"one object has the key {key!r} twice")
        found[key] = value
    return found
