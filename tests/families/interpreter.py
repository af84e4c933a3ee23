"""Turns on Triton's interpreter, and works around its faults. Import this before Triton."""

import dataclasses
import functools
import os

os.environ["TRITON_INTERPRET"] = "1"


@functools.cache
def prepare():
    from triton.runtime import autotuner, interpreter

    # Tuning times kernels on a GPU. With equal times, the first configuration wins.
    autotuner.Autotuner._bench = lambda *_, **__: [0.0] * 3
    # `mask & (1 < scalar)` comes out as integers, which are then rejected as a mask.
    builder_class = interpreter.InterpreterBuilder
    for name, position in (("create_masked_load", 1), ("create_masked_store", 2)):
        setattr(builder_class, name, _with_boolean_mask(getattr(builder_class, name), position))
    # Outside debug mode, Triton computes these slow checks and then ignores their results.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    _patch_language_once_per_launch(interpreter)


def _with_boolean_mask(method, position):
    from triton.runtime.interpreter import TensorHandle

    def converting(builder, *args, **kwargs):
        args = list(args)
        if isinstance(mask := args[position], TensorHandle):
            args[position] = TensorHandle(mask.data.astype(bool), mask.dtype)
        return method(builder, *args, **kwargs)

    return converting


def _patch_language_once_per_launch(interpreter):
    """Triton repeats the same slow patch whenever a kernel calls a helper, such as `tl.sum`."""
    launch, patch = interpreter.GridExecutor.__call__, interpreter._patch_lang
    patched_modules = set()

    def new_launch(executor, *args, **kwargs):
        patched_modules.clear()
        return launch(executor, *args, **kwargs)

    def patch_once(function):
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch(function)

    interpreter.GridExecutor.__call__ = new_launch
    interpreter._patch_lang = patch_once
