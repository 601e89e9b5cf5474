"""Ship the configs, tools and model index inside the package, in OpenMMLab's ``.mim`` layout."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # an editable install reads them from the checkout
            return
        shipped = Path(self.build_lib, "reot_mm", ".mim")
        shutil.rmtree(shipped, ignore_errors=True)
        for folder in ("configs", "tools"):
            shutil.copytree(folder, shipped / folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy("model-index.yml", shipped)


setup(cmdclass={"build_py": BuildWithConfigs})
