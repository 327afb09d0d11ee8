"""Lets Keras load our classes from a `.keras` file after a bare `import rto_tf`.

Keras finds a custom class only if it has been registered, and registering ours means importing
TensorFlow, which `import rto_tf` must not do. So a stand-in for each is registered as soon as
something else has imported Keras.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULES = {"RTOLayer": "rto_tf.layers.layer", "FairModel": "rto_tf.model.fair_model"}


def register() -> None:
    """Registers the stand-ins now if Keras is loaded, and otherwise when it loads."""
    keras = sys.modules.get("keras")
    if keras is None:
        sys.meta_path.insert(0, _AfterKeras())
    elif hasattr(keras, "saving"):
        for name in _MODULES:
            stand_in = type(name, (_StandIn,), {})
            keras.saving.get_custom_objects().setdefault(f"rto_tf>{name}", stand_in)


class _StandIn:
    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        real = getattr(importlib.import_module(_MODULES[cls.__name__]), cls.__name__)
        return real.from_config(config)


class _AfterKeras:
    """An import hook that leaves the import of Keras to others, then calls `register` and goes."""

    _searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "keras" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        loader: Any = spec and spec.loader
        if loader is not None:
            load = loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                if module.__name__ == "keras":
                    # A loader may serve other modules too, as that of a zip file does.
                    loader.exec_module = load
                    if self in sys.meta_path:
                        sys.meta_path.remove(self)
                    register()

            loader.exec_module = load_and_register
        return spec
