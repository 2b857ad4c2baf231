import lightning
import torch
from common import perceptron, report, samples, sums


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = perceptron()

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False
)
trainer.fit(module := Module(), torch.utils.data.DataLoader(samples(), 8))
report(sums(module.parameters()))
