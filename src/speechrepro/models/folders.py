"""From a config's name for a model to its folder, and to that of its base if it is an adapter."""

import re
from dataclasses import replace
from pathlib import Path

from speechrepro.core.downloads import HUB_NAME, Folder, Hub, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input, Inputs
from speechrepro.models import adapters
from speechrepro.models.layouts import Config, check_weights
from speechrepro.models.model import read_settings
from speechrepro.models.weights import Shapes, named_weights

# How an adapter names a base that was loaded from the hub's cache, or under a name from before the hub had owners.
CACHED = re.compile(r".*/models--(?P<owner>[\w.-]+?)--(?P<name>[\w.-]+)/snapshots/(?P<revision>[0-9a-f]{40})/?")
OWNERS = {"bert": "google-bert", "distilbert": "distilbert", "roberta": "FacebookAI", "xlm": "FacebookAI"}


def find_folders(
    name: str, inputs: Inputs, hub_files: tuple[str, ...] = (), base_folder: Path | None = None
) -> tuple[Input, Input]:
    """The model's own files, and those with its config.json and weights. They differ only for an adapter alone.

    The identity of the first covers both.
    hub_files: what to download, if not the usual settings and weights.
    base_folder: where an adapter's base lies, if not where the adapter says.
    """
    files = base = _identified(model_source(name, hub_files, inputs.has_used), inputs)
    if not (files.present and adapters.has_adapter(files.path)):
        return files, base
    if not named_weights(files.path):
        base = _identified(Folder(str(base_folder)) if base_folder else _base_source(files), inputs)
        if base.present and adapters.has_adapter(base.path) and not base.path.samefile(files.path):
            raise InputError(f"{files.path}: its base {base.path} holds an adapter too; merge that one first")
    return replace(files, identity=f"{files.identity} on {base.identity}"), base


def _identified(source: Hub | Folder, inputs: Inputs) -> Input:
    files = inputs.source(source)
    if isinstance(source, Folder):
        hashed = {Path(path) for path, _, _ in files.files}
        if strays := [path for path in named_weights(files.path) if path not in hashed and path.exists()]:
            cause = "a change to it would go unnoticed; keep the weights beside config.json, as save_pretrained() does"
            raise InputError(*(f"{path}: {cause}" for path in strays))
    return files


def _base_source(adapter: Input) -> Hub | Folder:
    settings = read_settings(adapter.path, adapters.SETTINGS)
    name = str(settings.get("base_model_name_or_path") or "")
    if name and adapter.source is None:  # the paths in a hub's adapter are those of another machine
        for folder in (Path(name).expanduser(), adapter.path / name):
            if folder.is_dir():
                return Folder(str(folder))
    if cached := CACHED.fullmatch(name):
        return Hub(f"{cached['owner']}/{cached['name']}", cached["revision"])
    owner = "/" not in name and OWNERS.get(name.partition("-")[0])
    revision = f"@{settings['revision']}" if settings.get("revision") else ""
    if hub := HUB_NAME.fullmatch((f"{owner}/{name}" if owner else name) + revision):
        return Hub(hub["repo"], hub["revision"])
    raise InputError(
        f"{adapter.path / adapters.SETTINGS}: its base `{name}{revision}` is neither a folder nor a hub name "
        "of the form owner/name; set base_model_name_or_path to the model that the adapter was trained on"
    )


def check_folders(folder: Path, base: Path, config: Config, layout: Shapes) -> None:
    """Refuse weights that are damaged, or are not those of `layout`, and an adapter that does not fit them."""
    check_weights(base, config, layout)
    if adapters.has_adapter(folder):
        adapters.check_adapter(folder, layout)


def hub_name(files: Input) -> str:
    return files.source.repo if isinstance(files.source, Hub) else ""
