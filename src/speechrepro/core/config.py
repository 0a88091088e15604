"""A user's config, filled from the papers' and checked against the schemas."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike

PATHS = ("results", "store", "downloads", "scratch", "rates")
REPLACED_WHOLE = ("systems", "corpora", "attributes")
# YAML 1.1 reads 1e-3 as text, and 010 as 8.
EXPONENT_FORM = re.compile(r"[+-]?\d+(\.\d*)?[eE][+-]?\d{1,2}")
WHOLE_NUMBER = re.compile(r"[+-]?\d+")
SCALARS = [f"tag:yaml.org,2002:{kind}" for kind in ("bool", "int", "float")]

Config = dict[str, Any]


class Unquoted(str):
    """A value as it was typed. Whether `no` is false or Norwegian is for the schema to say."""


class _Loader(yaml.SafeLoader):
    """Leaves keys and dates as text, and numbers and booleans `Unquoted`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
for _tag in SCALARS:
    _Loader.add_constructor(_tag, lambda _, node: Unquoted(node.value))


def read_yaml(path: PathLike) -> Any:
    """A YAML file. A key given twice is an error, since YAML would drop the first without a word."""
    return _values(_read_as_typed(path))


def _read_as_typed(path: PathLike) -> Any:
    try:
        text = Path(path).read_bytes()
        repeated = [f"{path}, line {line}: `{key}` is given twice" for key, line in _repeats(yaml.compose(text))]
        value = yaml.load(text, _Loader)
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
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeats(item)


def from_command_line(value: Any) -> Any:
    """What Snakemake makes of --config, which leaves every value within braces or brackets as text."""
    return _each_value(value, lambda each: Unquoted(each) if isinstance(each, str) else each)


def load_config(given: Config, folder: Path, known: Sequence[str], files: Iterable[PathLike] = ()) -> Config:
    """Merge `files` and then `given`, fill in from `folder`/config.yaml, and check each `known` study's section.

    With no `files`, `given` only amends that config, and all of it runs.
    """
    files, layers = list(files), []
    for file in files:
        layers.append(_read_as_typed(file))
        if not isinstance(layers[-1], dict):
            raise InputError(f"{file}: a config is a map of keys, such as `results:` and a section for each study")
    typed = reduce(_merged, [*layers, given])
    given = _values(typed)
    papers = read_yaml(folder / "config.yaml")
    studies = [study for study in known if study in given or (study in papers and not files)]
    defaults = {key: value for key, value in papers.items() if key not in known}
    schemas = {study: read_yaml(folder / "schemas" / f"{study}.yaml") for study in studies}
    defaults |= {study: papers.get(study, {}) | (_own_defaults(schemas[study]) if files else {}) for study in studies}
    # An empty section asks for its paper's settings.
    config = _merged(defaults, {k: v for k, v in given.items() if v is not None or k not in known}, REPLACED_WHOLE)
    schema = read_yaml(folder / "schemas" / "config.yaml")
    schema["properties"] |= dict.fromkeys(known, True)
    problems = list(_problems(config, schema, ()))
    for study, schema in schemas.items():
        _restore_text(config[study], typed.get(study), Draft202012Validator(schema).iter_errors(config[study]))
        problems += _problems(config[study], schema, (study,))
    for key in PATHS if not problems else ():
        problems += _path_problems(key, config[key] or "")
    if not studies:
        problems.append(f"no study to run: add a section named {' or '.join(known)}")
    if problems:
        name = ", ".join(map(str, files)) or "config"
        raise InputError(*(f"{name}: {problem}" for problem in dict.fromkeys(problems)))
    return config | {key: str(Path(config[key]).expanduser()) for key in PATHS if config[key]}


def _own_defaults(schema: Mapping[str, Any]) -> Config:
    """A key with a `default` in its schema takes that, so that users' numbers stay when the papers' config grows."""
    keys = schema.get("properties", {})
    return {key: rule["default"] for key, rule in keys.items() if isinstance(rule, dict) and "default" in rule}


def _path_problems(key: str, typed: str) -> list[str]:
    path = Path(typed).expanduser()
    if re.search(r"(^|/)\$[A-Za-z]", typed) and not path.exists():
        return [f"{key}: variables are not expanded in `{typed}`; write the path out"]
    folders = path.parents if key == "rates" else (path, *path.parents)
    if key == "rates" and path.is_dir():
        return [f"rates: {path} is a folder; name a file"]
    return [f"{key}: {each} is a file, where a folder is needed" for each in folders if each.is_file()]


def _merged(defaults: Config, given: Config, whole: Sequence[str] = ()) -> Config:
    merged = dict(defaults)
    for key, value in given.items():
        if isinstance(defaults.get(key), dict) and key not in whole and isinstance(value, dict):
            merged[key] = _merged(defaults[key], value, whole)
        else:
            merged[key] = value
    return merged


def _each_value(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _each_value(item, change) for key, item in value.items()}
    return [_each_value(item, change) for item in value] if isinstance(value, list) else change(value)


def _values(typed: Any) -> Any:
    return _each_value(typed, _value)


def _value(value: Any) -> Any:
    if isinstance(value, str) and EXPONENT_FORM.fullmatch(value):
        value = float(value)
    elif isinstance(value, Unquoted):
        tag = yaml.SafeLoader("").resolve(yaml.ScalarNode, value, (True, False))
        if WHOLE_NUMBER.fullmatch(value):
            return int(value)
        is_text = ":" in value or tag not in (*SCALARS, "tag:yaml.org,2002:null")  # YAML 1.1 reads 1:30 as 90
        value = str(value) if is_text else yaml.safe_load(str(value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _restore_text(config: Any, typed: Any, errors: Iterable[ValidationError]) -> None:
    """Where the schema wants text and got a number or a boolean, put back what was typed."""
    for error in list(errors):
        _restore_text(config, typed, error.context)
        if not error.absolute_path or not isinstance(error.instance, int | float):
            continue
        try:
            text = reduce(getitem, error.absolute_path, typed)
        except (LookupError, TypeError):
            continue
        # `recognizer: false` is a mistake, and not a model of that name.
        wants_text = error.validator == "type" and "string" in error.validator_value and text not in ("true", "false")
        if isinstance(text, str) and (wants_text or (error.validator == "enum" and text in error.validator_value)):
            *above, last = error.absolute_path
            reduce(getitem, above, config)[last] = str(text)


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
