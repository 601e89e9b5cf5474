"""Lists the shipped configs for OpenMMLab's model index. Run it after adding a config."""

from pathlib import Path

import yaml

from reot_mm.runtime.configs import SHIPPED, shipped_configs

models = [
    {"Name": name, "In Collection": "RE-OT", "Config": path.relative_to(SHIPPED.parent).as_posix()}
    for name, path in shipped_configs().items()
]
index = {"Collections": [{"Name": "RE-OT"}], "Models": models}
heading = "# Written by scripts/write_metafile.py. No trained weights are published.\n"
Path(SHIPPED, "metafile.yml").write_text(heading + yaml.safe_dump(index, sort_keys=False))
