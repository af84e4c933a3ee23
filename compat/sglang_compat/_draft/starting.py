"""The options and repairs with which the installed release serves a draft as it was trained."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .._base.errors import Problem, error_for, warn
from .._base.mended_copy import mended_copy
from .._options import passthrough_names
from .._options.translation.merging import release_meant
from .._releases import Release, ReleaseLike, drafts, get_release
from .._runtime.model_path import require_model_path
from . import files, formats, rope
from .check import assess
from .files import Config, ConfigFile, Source
from .mends import applied
from .reading import Draft, TargetFacts, draft_in, read_target, unknown_architecture
from .repairs import Repairs

PATH, ALGORITHM = files.DRAFT_OPTION, "speculative_algorithm"
_ON_THE_EAGLE_WORKER = ("EAGLE", "NEXTN", "EAGLE3", "STANDALONE")
_BY_BLOCKS = ("DFLASH", "DSPARK")
_STEPS = ("speculative_num_steps", "speculative_eagle_topk")
_ABOUT_THE_TARGET = (*rope.KEYS, "text_config", "architectures", "num_hidden_layers")
_log = logging.getLogger("sglang_compat")


class Start(NamedTuple):
    changes: dict[str, Any]  # None puts an option back to its default
    repairs: Repairs | None

    def applied_to(self, options: Mapping[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in options.items() if name not in self.changes}
        return kept | {name: value for name, value in self.changes.items() if value is not None}


def for_draft(
    options: Mapping[str, Any],
    written_for: ReleaseLike | None,
    passthrough: Collection[str],
    strict: bool,
) -> Start:
    """Raises, before any weights load, if the draft cannot be served as it was trained."""
    named = str(options.get(ALGORITHM) or "").upper()
    if named not in (*_ON_THE_EAGLE_WORKER, *_BY_BLOCKS) or PATH in passthrough_names(passthrough):
        return Start({}, None)
    require_model_path(options)
    release = get_release()
    draft = _draft_in(options, named, release, strict)
    if draft is None:
        is_off = named in _ON_THE_EAGLE_WORKER and release.has(drafts.POSITIONS_ARE_TOO_HIGH)
        return Start(_step_changes(options, named), Repairs(positions=True) if is_off else None)
    target = _target_in(options)
    if written_for is not None and target:
        meant = draft.layers_on(release_meant(written_for), target.architecture)
        draft = draft._replace(layers=meant, layers_are_sure=True)
    assessment = assess(draft, target, release)
    # SGLang refuses a short context itself, unless one of its variables allows it.
    _refuse([each for each in assessment.refusals if each.names != ("context_length",)], strict)
    changes = _algorithm_changes(options, named, draft.algorithm.upper())
    if assessment.mends and draft.source:
        for mend in assessment.mends:
            _log.info("The draft is served with a mended config. %s", mend.fault)
        config = applied(draft.written, assessment.mends)
        original = files.folder_of(draft.source) / files.CONFIG
        changes[PATH] = mended_copy(original, config, "drafts", PATH)
    overridden = tuple(key for key in _overrides_in(options) if key in _ABOUT_THE_TARGET)
    repairs = replace(assessment.repairs, targets_keys=overridden)
    return Start(changes, repairs if repairs != Repairs() else None)


def _draft_in(
    options: Mapping[str, Any], named: str, release: Release, strict: bool
) -> Draft | None:
    """None for the other kinds of draft, such as a model's own MTP layer."""
    path = options.get(PATH)
    if not path or os.fspath(path) == os.fspath(options["model_path"]):
        return None
    source, takes_states = files.draft_source(options), named in ("EAGLE3", *_BY_BLOCKS)
    if _is_elsewhere(source):
        if takes_states:
            warn(f"The draft {path} is not checked. Give it as a folder, or by its hub id.")
        return None
    file = files.read_config(source)
    if formats.algorithm_of(file.config):
        load_format = options.get("speculative_draft_load_format") or options.get("load_format")
        return draft_in(source, file, with_weights=load_format != "dummy")
    if takes_states:
        _refuse_other_kind(file, release, strict)
    return None


def _is_elsewhere(source: Source) -> bool:
    """In an object store, on ModelScope, or in one GGUF file."""
    uses_modelscope = os.environ.get("SGLANG_USE_MODELSCOPE", "").lower() in ("1", "true")
    is_remote = "://" in source.location or (uses_modelscope and not source.is_local)
    return is_remote or source.location.endswith(".gguf")


def _refuse_other_kind(file: ConfigFile, release: Release, strict: bool) -> None:
    architecture = formats.architecture_of(file.config) or ""
    is_newer = str(release.version) != release.basis
    may_be_known = is_newer or "SGLANG_EXTERNAL_MODEL_PACKAGE" in os.environ
    # SGLang turns some models' configs into a draft's, but never an EAGLE draft's.
    is_a_model = drafts.has(release, "models", architecture) and not architecture.endswith("Eagle")
    if may_be_known or is_a_model:
        warn(f"sglang-compat does not know the draft {architecture}, and does not check it.")
    else:
        _refuse(list(unknown_architecture(file.config, file.path).problems), strict)


def _target_in(options: Mapping[str, Any]) -> TargetFacts | None:
    path, revision = os.fspath(options["model_path"]), options.get("revision")
    source = Source("target", path, revision, options.get("download_dir"))
    if _is_elsewhere(source):
        return None
    try:
        config, overrides = files.read_config(source).config, _overrides_in(options)
        text = {**(config.get("text_config") or {}), **overrides.get("text_config", {})}
        target = read_target({**config, **overrides, "text_config": text or None})
        return target._replace(context=options.get("context_length") or target.context)
    except (ValueError, TypeError, AttributeError):  # SGLang reads more, or says why it cannot
        return None


def _overrides_in(options: Mapping[str, Any]) -> Config:
    try:
        return dict(json.loads(options.get("json_model_override_args") or "{}"))
    except (ValueError, TypeError):  # SGLang says what is wrong with them
        return {}


def _refuse(problems: list[Problem], strict: bool) -> None:
    if problems and strict:
        raise error_for(problems)
    for problem in problems:
        warn(problem.message)


def _algorithm_changes(options: Mapping[str, Any], named: str, needed: str) -> dict[str, Any]:
    if named == needed:
        return _step_changes(options, needed)
    warn(f"The draft is for {needed}, so it is served with that algorithm and not with {named}.")
    changes = {ALGORITHM: needed, **_step_changes(options, needed)}
    if (named in _BY_BLOCKS) != (needed in _BY_BLOCKS):  # the sizes have another meaning there
        sizes = (*_STEPS, "speculative_num_draft_tokens")
        changes |= {name: None for name in sizes if options.get(name) is not None}
    return changes


def _step_changes(options: Mapping[str, Any], algorithm: str) -> dict[str, Any]:
    """A block is drafted in one step. Some releases ignore another number, and some raise."""
    if algorithm in _BY_BLOCKS and options.get(_STEPS[0]) not in (None, 1):
        warn(f"{algorithm} drafts a whole block in one step, so {_STEPS[0]} is ignored.")
        return {_STEPS[0]: None}
    return {}
