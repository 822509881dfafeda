"""Wraps ONNX Runtime's ways to run a session. A fault of ours ends that model's recording, and never the program."""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from .calls import Calls, Ticket
from .identity import identify
from .selection import Limits
from .spool import append_entries
from .values import Bound, Unreadable, address_of

# Attributes that are set on ONNX Runtime's objects.
MODEL, INPUTS, OUTPUTS = "_mpconvert_model", "_mpconvert_inputs", "_mpconvert_outputs"

Begun = tuple  # of the model's key, its Calls, the Ticket and the feed


def bound(binding: Any, side: str) -> dict[str, Any]:
    values: dict[str, Any] = vars(binding).setdefault(side, {})
    return values


class Recorder:
    def __init__(self, module: Any, spool: str, max_calls: int, max_size: int, seed: int) -> None:
        self.settings = spool, Limits(max_calls, max_size), seed
        self.is_on = True
        self.forget()
        self.originals: list[tuple[type, str, Any, Any]] = []
        self.wrap(module.InferenceSession, "__init__", self.create)
        self.wrap(module.Session, "run", self.run)
        self.wrap(module.Session, "run_with_ort_values", self.run_with_ort_values)
        self.wrap(module.Session, "run_async", self.run_async)
        self.wrap(module.Session, "run_with_ortvaluevector", self.run_with_ortvaluevector)
        self.wrap(module.Session, "run_with_iobinding", self.run_with_iobinding)
        for name, note in BINDINGS.items():
            self.wrap(module.IOBinding, name, functools.partial(self.bind, note))
        os.register_at_fork(after_in_child=self.forget)
        atexit.register(self.stop)

    def forget(self) -> None:
        self.models: dict[str, Calls | None] = {}  # None after a fault
        self.lock = threading.RLock()

    def wrap(self, owner: type, name: str, replacement: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):

            @functools.wraps(original)
            def method(*arguments: Any, **keywords: Any) -> Any:
                if self.is_on:
                    return replacement(original, *arguments, **keywords)
                return original(*arguments, **keywords)

            setattr(owner, name, method)
            self.originals.append((owner, name, original, method))

    def stop(self) -> None:
        self.is_on = False
        atexit.unregister(self.stop)
        for owner, name, original, method in self.originals:
            if getattr(owner, name) is method:
                setattr(owner, name, original)
        with self.lock:
            for key, calls in list(self.models.items()):
                try:
                    if calls:
                        calls.finish()
                except Exception as error:
                    self.give_up(key, error)
            self.models.clear()

    def give_up(self, key: str, error: Exception) -> None:
        calls, self.models[key] = self.models.get(key), None
        cause = f"an input is {error}" if isinstance(error, Unreadable) else f"{type(error).__name__}: {error}"
        try:
            append_entries(calls.folder if calls else self.settings[0], ("fault", cause))
        except FileNotFoundError:
            pass  # the program has outlived the recording
        except OSError:
            with suppress(OSError):
                os.write(2, f"mpconvert: warning: the recording stops early: {cause}\n".encode(errors="replace"))

    def begin(self, session: Any, feed: Mapping[str, Any]) -> Begun | None:
        model = getattr(session, MODEL, None) or vars(session).setdefault(MODEL, identify(session))
        key = model["key"]
        with self.lock:
            try:
                if key not in self.models:
                    self.models[key] = Calls(*self.settings, model, session)
                calls = self.models[key]
                given = {name: value for name, value in feed.items() if value is not None} if calls else None
            except (AttributeError, TypeError):
                return None  # ONNX Runtime will say what is wrong with the call
            except Exception as error:
                self.give_up(key, error)
                return None
            try:
                ticket = calls.begin(given) if calls and given else None
            except Exception as error:
                return key, calls, error, given  # it counts only if the call succeeds
        return ticket and (key, calls, ticket, given)

    def end(self, begun: Begun, names: Any, results: Callable[[], Any]) -> None:
        key, calls, ticket, feed = begun
        with self.lock:
            try:
                if not isinstance(ticket, Ticket):
                    raise ticket
                if self.models.get(key) is calls and calls:
                    values = results()
                    calls.end(ticket, feed, {name: values[i] for i, name in enumerate(names or calls.outputs)})
            except Exception as error:
                self.give_up(key, error)

    # The parameters below have ONNX Runtime's names, as programs may give them as keywords.

    def create(self, original: Any, session: Any, /, *arguments: Any, **keywords: Any) -> None:
        original(session, *arguments, **keywords)
        setattr(session, MODEL, identify(session))  # now, while the path still leads there

    def run(self, original: Any, session: Any, output_names: Any, input_feed: Any, *rest: Any, **more: Any) -> Any:
        begun = self.begin(session, input_feed)
        results = original(session, output_names, input_feed, *rest, **more)
        if begun:
            self.end(begun, output_names, lambda: results)
        return results

    def run_with_ort_values(
        self, original: Any, session: Any, output_names: Any, input_dict_ort_values: Any, *rest: Any, **more: Any
    ) -> Any:
        return self.run(original, session, output_names, input_dict_ort_values, *rest, **more)

    def run_async(
        self, original: Any, session: Any, output_names: Any, input_feed: Any, callback: Any, *rest: Any, **more: Any
    ) -> Any:
        begun = self.begin(session, input_feed)

        def done(results: Any, user_data: Any, error: str) -> None:
            if begun and not error:
                self.end(begun, output_names, lambda: results)
            callback(results, user_data, error)

        return original(session, output_names, input_feed, done, *rest, **more)

    def run_with_ortvaluevector(
        self,
        original: Any,
        session: Any,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        begun = self.begin(session, {name: feeds[i] for i, name in enumerate(feed_names[: len(feeds)])})
        original(session, run_options, feed_names, feeds, fetch_names, fetches, fetch_devices)
        if begun:
            self.end(begun, fetch_names, lambda: fetches)

    def run_with_iobinding(self, original: Any, session: Any, iobinding: Any, *rest: Any, **more: Any) -> Any:
        begun = self.begin(session, bound(iobinding, INPUTS))
        outputs = bound(iobinding, OUTPUTS)
        if begun:
            # What the run is about to overwrite, as a state that is updated in place.
            with suppress(Exception):
                written = {address_of(value) for value in outputs.values() if value is not None}
                _, calls, _, feed = begun
                feed.update({n: calls.read(n, v).copy() for n, v in feed.items() if address_of(v) in written})
        result = original(session, iobinding, *rest, **more)
        if begun:
            self.end(begun, outputs or begun[1].outputs[: len(iobinding.get_outputs())], iobinding.get_outputs)
        return result

    def bind(self, note: Any, original: Any, binding: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = original(binding, *arguments, **keywords)
        with suppress(TypeError):
            note(binding, *arguments, **keywords)
        return result


def note_array(binding: Any, name: str, arr_on_cpu: Any) -> None:
    bound(binding, INPUTS)[name] = arr_on_cpu


def note_input(
    binding: Any, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
) -> None:
    bound(binding, INPUTS)[name] = Bound(device_type, tuple(map(int, shape)), buffer_ptr)


def note_output(
    binding: Any,
    name: str,
    device_type: str = "cpu",
    device_id: int = 0,
    element_type: Any = None,
    shape: Any = None,
    buffer_ptr: int | None = None,
) -> None:
    bound(binding, OUTPUTS)[name] = None if buffer_ptr is None else Bound(device_type, tuple(shape), buffer_ptr)


BINDINGS: dict[str, Callable[..., None]] = {
    "bind_cpu_input": note_array,
    "bind_input": note_input,
    "bind_output": note_output,
    "bind_ortvalue_input": lambda binding, name, ortvalue: bound(binding, INPUTS).update({name: ortvalue}),
    "bind_ortvalue_output": lambda binding, name, ortvalue: bound(binding, OUTPUTS).update({name: ortvalue}),
    "clear_binding_inputs": lambda binding: bound(binding, INPUTS).clear(),
    "clear_binding_outputs": lambda binding: bound(binding, OUTPUTS).clear(),
}
