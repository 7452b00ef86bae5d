"""SGLang imports its CPU kernels, which are not published. Its scheduler and its cache call none of them."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import Mock


class Absent(ModuleType):
    """A package in which any name can be imported, and fails when it is called."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Mock(side_effect=NotImplementedError(f"{self.__name__}.{name} is not installed"))


class Importer:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        # SGLang has its own fallback for the scalar types.
        ours = name.startswith(f"{__name__}.") and not name.endswith(".scalar_type")
        return ModuleSpec(name, cls, is_package=True) if ours else None

    @staticmethod
    def create_module(spec):
        return Absent(spec.name)

    @staticmethod
    def exec_module(module):
        pass


sys.modules[__name__].__class__ = Absent
sys.meta_path.append(Importer)
