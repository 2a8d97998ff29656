"""What a rewrite depends on besides its graph: the options, and whether explain is watching."""

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext

from .._explain import current_recorder
from .._options import current_flags


def describe() -> str:
    recorder = current_recorder.get()
    return repr((current_flags.get(), recorder and (recorder.target, recorder.runs)))


def __getattr__(name: str) -> str:
    # Dynamo cannot guard a context variable, but it can a module's attribute.
    if name == "in_force":
        return describe()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def guard() -> None:
    """Makes Dynamo compile the current frame again when the settings differ."""
    try:
        translator = InstructionTranslator.current_tx()
    except AttributeError:
        translator = None
    if translator is None or TracingContext.try_get() is None:
        return
    source = AttrSource(translator.import_source(__name__), "in_force")
    install_guard(source.make_guard(GuardBuilder.EQUALS_MATCH))
