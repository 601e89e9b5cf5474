_base_ = "gcn_reot_ogbg-molbbbp.py"

train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(name="ogbg-molbace"))
