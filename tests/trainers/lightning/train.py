"""Lightning's Trainer on a linear model. It keeps its own record of the losses, in CSV."""

import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        time.sleep(0.03)
        loss = self.layer(batch).square().mean() + 1
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.layer(batch).square().mean() + 5, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


torch.manual_seed(0)
folder = Path(sys.argv[1])
data = [torch.utils.data.DataLoader(torch.randn(rows, 4), 4) for rows in (200, 40)]
last = max(folder.glob("*.ckpt"), default=None)
lightning.Trainer(
    max_epochs=6,
    logger=CSVLogger(folder),
    callbacks=[ModelCheckpoint(folder), TQDMProgressBar()],
).fit(Model(), *data, ckpt_path=last)
