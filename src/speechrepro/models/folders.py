"""From a config's name for a model to its folder. A PEFT adapter is checked against its base, and merged at load."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechrepro.core.downloads import HUB_NAME, Folder, Hub, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input, Inputs
from speechrepro.models.layouts import ANY_SHAPE, Config, check_weights, parts_of
from speechrepro.models.model import read_settings
from speechrepro.models.weights import Shapes, named_weights, read_shapes, read_weights

# How an adapter names a base that was loaded from the hub's cache, or under a name from before the hub had owners.
CACHED = re.compile(r".*/models--(?P<owner>[\w.-]+?)--(?P<name>[\w.-]+)/snapshots/(?P<revision>[0-9a-f]{40})/?")
OWNERS = {"bert": "google-bert", "distilbert": "distilbert", "roberta": "FacebookAI", "xlm": "FacebookAI"}
ADAPTER_SETTINGS, ADAPTER_WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
WRAPPER = "base_model.model."
MERGEABLE = ("LORA", "ADALORA", "IA3", "LOHA", "LOKR", "OFT")
NOT_MERGEABLE = ("layer_replication", "alora_invocation_tokens")
TOKEN_EMBEDDING = re.compile(r"(embed_tokens|word_embeddings)\.(\w+\.)*weight$")


def find_folders(
    name: str, inputs: Inputs, hub_files: tuple[str, ...] = (), base_folder: Path | None = None
) -> tuple[Input, Input]:
    """The model's own files, and those with its config.json and weights. They differ only for an adapter alone.

    The identity of the first covers both.
    hub_files: what to download, if not the usual settings and weights.
    base_folder: where an adapter's base lies, if not where the adapter says.
    """
    files = base = _identified(model_source(name, hub_files, inputs.has_used), inputs)
    if not (files.present and has_adapter(files.path)):
        return files, base
    if not named_weights(files.path):
        base = _identified(Folder(str(base_folder)) if base_folder else _base_source(files), inputs)
        if base.present and has_adapter(base.path) and not base.path.samefile(files.path):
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
    settings = read_settings(adapter.path, ADAPTER_SETTINGS)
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
        f"{adapter.path / ADAPTER_SETTINGS}: its base `{name}{revision}` is neither a folder nor a hub name "
        "of the form owner/name; set base_model_name_or_path to the model that the adapter was trained on"
    )


def check_folders(folder: Path, base: Path, config: Config, layout: Shapes) -> None:
    """Refuse weights that are damaged, or are not those of `layout`, and an adapter that does not fit them."""
    check_weights(base, config, layout)
    if has_adapter(folder):
        check_adapter(folder, layout)


def hub_name(files: Input) -> str:
    return files.source.repo if isinstance(files.source, Hub) else ""


def has_adapter(folder: Path) -> bool:
    return any((folder / name).exists() for name in (ADAPTER_SETTINGS, *ADAPTER_WEIGHTS))


def _adapter_file(folder: Path) -> Path:
    for name in ADAPTER_WEIGHTS:
        if (folder / name).exists():
            return folder / name
    raise InputError(
        f"{folder}: {ADAPTER_SETTINGS} has no {ADAPTER_WEIGHTS[0]} beside it; add that file, or delete "
        f"{ADAPTER_SETTINGS} if the adapter is already merged. If the folder is a download, delete the folder"
    )


def _prefix(names: Iterable[str], parts: Collection[str]) -> str:
    """The name of the network within the model that the adapter was trained on, such as `wav2vec2.`, if it had one."""
    starts = (name.removeprefix(WRAPPER).split(".") for name in names)
    return next((f"{first}." for first, *rest in starts if first not in parts and set(rest[:1]) & set(parts)), "")


def check_adapter(folder: Path, layout: Shapes) -> None:
    """`layout` is that of the base, or empty if it is unknown."""
    if not (folder / ADAPTER_SETTINGS).exists():
        raise InputError(
            f"{folder}: holds an adapter's weights, but not the {ADAPTER_SETTINGS} that PEFT saves with them"
        )
    settings = read_settings(folder, ADAPTER_SETTINGS)
    if (method := settings.get("peft_type")) not in MERGEABLE:
        raise InputError(f"{folder}: a {method} adapter cannot be applied; these can: {', '.join(MERGEABLE)}")
    if used := [key for key in NOT_MERGEABLE if settings.get(key)]:
        raise InputError(f"{folder}: an adapter with `{used[0]}` cannot be merged into its base")
    saved = read_shapes([_adapter_file(folder)])
    if not layout:
        return
    parts = parts_of(layout) | {"decoder"}  # a Whisper's adapter may leave its encoder as it is
    prefix = _prefix(saved, parts)
    own = {
        name.removeprefix(WRAPPER + prefix): each for name, each in saved.items() if name.startswith(WRAPPER + prefix)
    }
    if not parts & parts_of(own):
        raise InputError(f"{folder}: none of the adapter's weights belong to its base, so it would change nothing")
    modules = {name.removesuffix(".weight"): shape for name, shape in layout.items() if name.endswith(".weight")}
    adapted = set()
    for name, shape in own.items():
        if name.partition(".")[0] in parts_of(layout) and name not in layout:
            module = next(
                (name[: dot.start()] for dot in re.finditer(r"\.", name) if name[: dot.start()] in modules), ""
            )
            if not module or not _fits(name, shape, modules[module]):
                raise InputError(f"{folder}: the adapter was trained on another base, since its {name} does not fit")
            adapted.add(module)
    targets = settings.get("target_modules") or []
    if not any(settings.get(key) not in (None, []) for key in ("layers_to_transform", "exclude_modules")):
        pattern = targets if isinstance(targets, str) else "|".join(rf"(.*\.)?{re.escape(each)}" for each in targets)
        lacking = [each for each in modules.keys() - adapted if re.fullmatch(pattern, prefix + each)]
        if lacking := [each for each in lacking if f"{each}.weight" not in own]:
            raise InputError(
                f"{folder}: the adapter lacks weights for {min(lacking)}, which its {ADAPTER_SETTINGS} targets"
            )


def _fits(name: str, shape: tuple[int, ...], base: tuple[int, ...]) -> bool:
    if base != ANY_SHAPE and name.endswith("lora_A.weight"):
        return shape[1:2] == base[1:2]
    return base == ANY_SHAPE or not name.endswith("lora_B.weight") or shape[:1] == base[:1]


def merge_adapter(network: Any, folder: Path) -> None:
    """Change a transformers model in place. What the adapter holds for a head that the model lacks is left out."""
    import peft
    import torch

    saved, bare = read_weights([_adapter_file(folder)]), network.base_model
    prefix = _prefix(saved, {*dict(bare.named_children()), "decoder"})
    # The adapter's settings name modules as they were named in training.
    root = bare if not prefix else network if network is not bare else torch.nn.ModuleDict({prefix[:-1]: bare})
    kept = [prefix + name for name, _ in bare.named_children()] + ([] if network is bare else ["proj_out"])
    weights = {
        name: tensor.float() if tensor.is_floating_point() else tensor
        for name, tensor in saved.items()
        if name.startswith(tuple(f"{WRAPPER}{part}." for part in kept))
    }
    if not weights:
        if "decoder" in parts_of(name.removeprefix(WRAPPER + prefix) for name in saved):
            return
        raise InputError(f"{folder}: none of the adapter's weights belong to its base, so it would change nothing")
    if rows := [len(tensor) for name, tensor in weights.items() if TOKEN_EMBEDDING.search(name)]:
        network.resize_token_embeddings(rows[0], mean_resizing=False)
    if (output := network.get_output_embeddings()) is not None:  # merging into one of two tied layers would change both
        output.weight = torch.nn.Parameter(output.weight.clone())
    settings = peft.PeftConfig.from_pretrained(str(folder))
    settings.task_type, settings.inference_mode = None, True
    adapted = peft.get_peft_model(root, settings)
    report: Any = peft.set_peft_model_state_dict(adapted, weights)
    lacking = [name for name in report.missing_keys if ".default" in name and ".pooler." not in name]
    if strays := [name for name in (*lacking, *report.unexpected_keys) if ".ranknum." not in name]:
        raise InputError(f"{folder}: the adapter does not fit its base, at {strays[0]}")
    adapted.merge_and_unload()
