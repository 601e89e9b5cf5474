# A CSV file of SMILES and labels, split by scaffold. This one is MoleculeNet's BBBP.
_base_ = "../_base_/gcn.py"

molecules = dict(type="SmilesCSV", ann_file="data/BBBP.csv", label_columns=["p_np"])
model = dict(head=dict(num_tasks=len(molecules["label_columns"])))
train_dataloader = dict(dataset=dict(**molecules, split="train"))
val_dataloader = dict(dataset=dict(**molecules, split="val"))
test_dataloader = dict(dataset=dict(**molecules, split="test"))
