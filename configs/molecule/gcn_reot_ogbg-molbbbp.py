# Appendix H.3, which does not give the number of epochs. For a baseline, add `--loss NAME`.
_base_ = "../_base_/gcn.py"

train_dataloader, val_dataloader, test_dataloader = [
    dict(dataset=dict(type="OGBMolecules", name="ogbg-molbbbp", data_root="data/ogb", split=split))
    for split in ("train", "val", "test")
]
