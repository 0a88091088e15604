"""A user's config, filled from the papers' and checked against the schemas."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike

FOLDERS = ("results", "store", "downloads", "scratch")
REPLACED_WHOLE = ("systems", "corpora", "attributes")
# YAML 1.1 reads 1e-3 as text.
EXPONENT_FORM = re.compile(r"[+-]?\d+(\.\d*)?[eE][+-]?\d{1,2}")

Config = dict[str, Any]


def read_yaml(path: PathLike) -> Any:
    """A YAML file. A key given twice is an error, since YAML would drop the first without a word."""
    try:
        text = Path(path).read_bytes()
        repeated = [f"{path}, line {line}: `{key}` is given twice" for key, line in _repeats(yaml.compose(text))]
        value = yaml.safe_load(text)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    if repeated:
        raise InputError(*repeated)
    return value


def _repeats(node: yaml.Node | None) -> Iterator[tuple[str, int]]:
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                yield key.value, key.start_mark.line + 1
            seen.add(str(key.value))
            yield from _repeats(value)


def load_config(given: Config, folder: Path, known: Sequence[str], files: Iterable[PathLike] = ()) -> Config:
    """Fill `given` from `folder`/config.yaml, and check the section of each `known` study against its schema.

    With no `files`, `given` only amends that config, and all of it runs.
    """
    files = list(files)
    for file in files:
        if not isinstance(read_yaml(file), dict):
            raise InputError(f"{file}: a config is a map of keys, such as `results:` and a section for each study")
    papers = read_yaml(folder / "config.yaml")
    studies = [study for study in known if study in given or (study in papers and not files)]
    defaults = {key: value for key, value in papers.items() if key not in known}
    defaults |= {study: papers.get(study, {}) for study in studies}
    # An empty section asks for its paper's settings.
    config = _numbers_read(_merged(defaults, {k: v for k, v in given.items() if v is not None or k not in known}))
    schema = read_yaml(folder / "schemas" / "config.yaml")
    schema["properties"] |= dict.fromkeys(known, True)
    problems = list(_problems(config, schema, ()))
    for study in studies:
        problems += _problems(config[study], read_yaml(folder / "schemas" / f"{study}.yaml"), (study,))
    if not studies:
        problems.append(f"no study to run: add a section named {' or '.join(known)}")
    if problems:
        name = ", ".join(map(str, files)) or "config"
        raise InputError(*(f"{name}: {problem}" for problem in dict.fromkeys(problems)))
    return config | {key: str(Path(config[key]).expanduser()) for key in FOLDERS if config[key]}


def _merged(defaults: Config, given: Config) -> Config:
    merged = dict(defaults)
    for key, value in given.items():
        if isinstance(defaults.get(key), dict) and key not in REPLACED_WHOLE and isinstance(value, dict):
            merged[key] = _merged(defaults[key], value)
        else:
            merged[key] = value
    return merged


def _numbers_read(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _numbers_read(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers_read(item) for item in value]
    if isinstance(value, str) and EXPONENT_FORM.fullmatch(value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _problems(value: Any, schema: dict[str, Any], prefix: tuple[str, ...]) -> Iterator[str]:
    for found in Draft202012Validator(schema).iter_errors(value):
        error: ValidationError = best_match([found])
        place = [*prefix, *map(str, error.absolute_path)]
        if error.validator != "additionalProperties":
            yield f"`{'.'.join(place)}`: {error.message}"
            continue
        known = list(error.schema.get("properties", ()))
        for key in (key for key in error.instance if key not in known):
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(known)}"
            yield f"unknown key `{'.'.join([*place, key])}`; {hint}"
