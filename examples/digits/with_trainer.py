"""Train the network of train.py with Hugging Face Trainer. Nothing here saves or resumes."""

from torch import nn
from train import network, read_digits
from transformers import Trainer, TrainingArguments


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, images, labels):
        return {"loss": nn.functional.cross_entropy(self.network(images), labels)}


rows = [{"images": image, "labels": label} for image, label in read_digits("/data/digits.csv.gz")]
settings = TrainingArguments(
    "/checkpoints/digits", num_train_epochs=1000, save_strategy="no", disable_tqdm=True, report_to=[]
)
Trainer(Classifier(), settings, train_dataset=rows).train()
