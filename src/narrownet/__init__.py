"""Compile, run and verify networks applied to their own output: x ← N(x).

The names here are the whole public interface; docs/api.md describes them. Each is imported when
first used, so that `import narrownet` costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_EXPORTS = {
    "api.batch": "Batch batch",
    "api.bound": "Bounds bound",
    "api.certify": "Certification certify",
    "api.challenge": "Audit audit make_challenge",
    "api.check": "Check check",
    "api.compile": "block_code compile_machine compile_universal load_machine",
    "api.convert": "convert",
    "api.demo": "Demo demo",
    "api.files": "load_network load_query save_network save_query",
    "api.ode": "load_field ode",
    "api.properties": "Answer Lipschitz equivalent lipschitz monotone",
    "api.radius": "Radii radius",
    "api.reduce": "reduce_formula reduce_machine",
    "api.report": "write_report",
    "api.run": "Run run",
    "api.smooth": "Smoothed smooth",
    "api.smooth_reduction": "SmoothReduction reduce_smooth",
    "api.system": "System load_system",
    "api.verify": "Verification verify",
    "challenge.suite": "Suite",
    "construct.encoding": "Encoding",
    "construct.reduction": "Reduction",
    "formats.rounding": "Rounding",
    "machines.block_code": "BlockCode",
    "machines.machine": "Configuration Machine",
    "model.activation": "CustomActivation",
    "model.autonomous_field": "AutonomousField",
    "model.budget": "Monitor",
    "model.errors": "InputError NarrownetWarning",
    "model.field": "Field",
    "model.network": "Layer Network",
    "model.query": "Query",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if TYPE_CHECKING:
    from narrownet.api.batch import Batch as Batch
    from narrownet.api.batch import batch as batch
    from narrownet.api.bound import Bounds as Bounds
    from narrownet.api.bound import bound as bound
    from narrownet.api.certify import Certification as Certification
    from narrownet.api.certify import certify as certify
    from narrownet.api.challenge import Audit as Audit
    from narrownet.api.challenge import audit as audit
    from narrownet.api.challenge import make_challenge as make_challenge
    from narrownet.api.check import Check as Check
    from narrownet.api.check import check as check
    from narrownet.api.compile import block_code as block_code
    from narrownet.api.compile import compile_machine as compile_machine
    from narrownet.api.compile import compile_universal as compile_universal
    from narrownet.api.compile import load_machine as load_machine
    from narrownet.api.convert import convert as convert
    from narrownet.api.demo import Demo as Demo
    from narrownet.api.demo import demo as demo
    from narrownet.api.files import load_network as load_network
    from narrownet.api.files import load_query as load_query
    from narrownet.api.files import save_network as save_network
    from narrownet.api.files import save_query as save_query
    from narrownet.api.ode import load_field as load_field
    from narrownet.api.ode import ode as ode
    from narrownet.api.properties import Answer as Answer
    from narrownet.api.properties import Lipschitz as Lipschitz
    from narrownet.api.properties import equivalent as equivalent
    from narrownet.api.properties import lipschitz as lipschitz
    from narrownet.api.properties import monotone as monotone
    from narrownet.api.radius import Radii as Radii
    from narrownet.api.radius import radius as radius
    from narrownet.api.reduce import reduce_formula as reduce_formula
    from narrownet.api.reduce import reduce_machine as reduce_machine
    from narrownet.api.report import write_report as write_report
    from narrownet.api.run import Run as Run
    from narrownet.api.run import run as run
    from narrownet.api.smooth import Smoothed as Smoothed
    from narrownet.api.smooth import smooth as smooth
    from narrownet.api.smooth_reduction import SmoothReduction as SmoothReduction
    from narrownet.api.smooth_reduction import reduce_smooth as reduce_smooth
    from narrownet.api.system import System as System
    from narrownet.api.system import load_system as load_system
    from narrownet.api.verify import Verification as Verification
    from narrownet.api.verify import verify as verify
    from narrownet.challenge.suite import Suite as Suite
    from narrownet.construct.encoding import Encoding as Encoding
    from narrownet.construct.reduction import Reduction as Reduction
    from narrownet.formats.rounding import Rounding as Rounding
    from narrownet.machines.block_code import BlockCode as BlockCode
    from narrownet.machines.machine import Configuration as Configuration
    from narrownet.machines.machine import Machine as Machine
    from narrownet.model.activation import CustomActivation as CustomActivation
    from narrownet.model.autonomous_field import AutonomousField as AutonomousField
    from narrownet.model.budget import Monitor as Monitor
    from narrownet.model.errors import InputError as InputError
    from narrownet.model.errors import NarrownetWarning as NarrownetWarning
    from narrownet.model.field import Field as Field
    from narrownet.model.network import Layer as Layer
    from narrownet.model.network import Network as Network
    from narrownet.model.query import Query as Query
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'narrownet' has no attribute {name!r}")
        return getattr(importlib.import_module(f"narrownet.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
