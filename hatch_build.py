"""Compiles the kernels into each wheel, and into the checkout for an editable install."""

import runpy
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        libraries = runpy.run_path(Path(self.root, "src/narrownet/native/build.py"))["build_all"]()
        if version != "editable":
            # The libraries do not link to Python, so one wheel serves all of its versions.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["tag"], build_data["pure_python"] = f"py3-none-{platform}", False
            for path in libraries:
                build_data["force_include"][str(path)] = f"narrownet/native/built/{path.name}"
