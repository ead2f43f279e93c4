"""Lightning and torchmetrics."""

import lightning as L
import pytest
import torch
import torchmetrics as tm
import torchmetrics.clustering
from lightning.pytorch import callbacks, loggers, tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.example_input_array = torch.zeros(2, 6)
        self.net = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, 3))
        self.accuracy = tm.Accuracy("multiclass", num_classes=3)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, index):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.accuracy(self(batch[0]), batch[1])
        self.log_dict({"loss": self.training_step(batch, index), "accuracy": self.accuracy}, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.9)


def loader(**options):
    x = torch.randn(32, 6, generator=torch.Generator().manual_seed(1))
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=8, **options)


def trainer(folder, **options):
    defaults = {"max_epochs": 2, "logger": loggers.CSVLogger(folder), "log_every_n_steps": 1}
    return L.Trainer(default_root_dir=folder, accelerator="cpu", **defaults | options)


OPTIONS = {
    "plain": lambda folder: {"gradient_clip_val": 0.5, "accumulate_grad_batches": 2},
    "double": lambda folder: {"precision": "64-true", "detect_anomaly": True, "enable_model_summary": False},
    "averaged": lambda folder: {"callbacks": callbacks.StochasticWeightAveraging(0.01, 1, annealing_epochs=1)},
    "pruned": lambda folder: {"callbacks": callbacks.ModelPruning("l1_unstructured", amount=0.2)},
    "profiled": lambda folder: {"profiler": "pytorch"},
    "tensorboard": lambda folder: {"logger": loggers.TensorBoardLogger(folder)},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_fit(like_pytorch, tmp_path, name):
    fitter = trainer(tmp_path, **OPTIONS[name](tmp_path))
    fitter.fit(model := Classifier(), loader(shuffle=True), loader())
    like_pytorch([fitter.callback_metrics, model.net[-1].weight])


def test_resuming_with_workers(like_pytorch, tmp_path):
    (first := trainer(tmp_path)).fit(Classifier(), loader(num_workers=1, persistent_workers=True), loader())
    path = first.checkpoint_callback.best_model_path
    (second := trainer(tmp_path, max_epochs=3)).fit(Classifier(), loader(), loader(), ckpt_path=path)
    like_pytorch([second.callback_metrics, second.validate(Classifier.load_from_checkpoint(path), loader())])


def test_the_summary_and_the_search_for_a_learning_rate(like_pytorch, tmp_path):
    summary = str(L.pytorch.utilities.model_summary.ModelSummary(Classifier(), max_depth=-1))
    search = tuner.Tuner(trainer(tmp_path)).lr_find(Classifier(), loader(), min_lr=1e-3, num_training=8)
    like_pytorch([summary, search.results])


def test_fabric(like_pytorch, tmp_path):
    fabric = L.Fabric(accelerator="cpu")
    with fabric.init_module(empty_init=False):
        model = Classifier().net
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for x, y in fabric.setup_dataloaders(loader()):
        fabric.backward(nn.functional.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
    fabric.save(tmp_path / "state.pt", {"model": model})
    with fabric.init_module(empty_init=True):
        loaded = Classifier().net
    fabric.load(tmp_path / "state.pt", {"model": loaded})
    like_pytorch(loaded.state_dict())


def classes():
    return torch.randn(40, 4).softmax(1), torch.randint(4, (40,))


def numbers():
    return (x := torch.randn(40)), x + torch.randn(40)


def images():
    return (x := torch.rand(2, 3, 24, 24)), (x + torch.rand_like(x)) / 2


def labels():
    return torch.randint(4, (40,)), torch.randint(4, (40,))


METRICS = {
    "classification": (
        classes, "AUROC AveragePrecision CalibrationError CohenKappa ConfusionMatrix F1Score MatthewsCorrCoef"
    ),
    "regression": (numbers, "KendallRankCorrCoef MeanSquaredError PearsonCorrCoef R2Score SpearmanCorrCoef"),
    "image": (images, "SpectralAngleMapper StructuralSimilarityIndexMeasure UniversalImageQualityIndex"),
    "clustering": (labels, "AdjustedMutualInfoScore AdjustedRandScore VMeasureScore"),
    "audio": (numbers, "ScaleInvariantSignalNoiseRatio SignalNoiseRatio"),
}  # fmt: skip


@pytest.mark.parametrize("family", METRICS)
def test_metrics(like_pytorch, family):
    batch, names = METRICS[family]
    options = {"task": "multiclass", "num_classes": 4} if family == "classification" else {}
    metrics = tm.MetricCollection([getattr(getattr(tm, family), name)(**options) for name in names.split()])
    like_pytorch([metrics(*batch()), metrics(*batch()), metrics.clone().compute()])
