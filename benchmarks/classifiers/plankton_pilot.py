"""Shrinks a config for tuning: it trains on a sixth of its training set, and scores a twelfth.

python -m benchmarks.classifiers.plankton_pilot CONFIG OUT
"""

import sys
from pathlib import Path

from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.configs import load_config

if __name__ == "__main__":
    cfg = load_config(sys.argv[1])
    whole = cfg.train_dataloader.dataset
    scored = whole | {"pipeline": cfg.val_dataloader.dataset.pipeline}
    cfg.train_dataloader.dataset = dict(type="StratifiedPart", dataset=whole, part=0, parts=6)
    for loader in (cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset = dict(type="StratifiedPart", dataset=scored, part=1, parts=12)
    write_config(Path(sys.argv[2]), cfg)
