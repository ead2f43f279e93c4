"""Trains on the ranks that a launcher has started: ``two_ranks.py LIBRARY FOLDER``. Each rank saves its results."""

import os
import sys

import torch


def with_trainer(folder):
    import transformers as hf
    from tiny_models import classifier, labelled_rows

    arguments = hf.TrainingArguments(
        folder, max_steps=4, per_device_train_batch_size=2, gradient_accumulation_steps=2, learning_rate=1e-3,
        logging_steps=1, save_steps=2, report_to="none", disable_tqdm=True, use_cpu=True, ddp_backend="gloo",
    )  # fmt: skip
    results = []
    for checkpoint in (None, f"{folder}/checkpoint-2"):
        trainer = hf.Trainer(classifier(), arguments, train_dataset=labelled_rows())
        trainer.train(checkpoint)
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        results += [losses, torch.tensor(trainer.predict(labelled_rows(5)).predictions)]
    return results


def with_accelerate(folder):
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    torch.manual_seed(accelerator.process_index)  # wrapping must make the ranks agree
    model, x = torch.nn.Linear(4, 1), torch.arange(44.0).view(11, 4).sin()
    loader = torch.utils.data.DataLoader(x, batch_size=2, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
    for batch in loader:
        accelerator.backward((model(batch) - batch[:, :1]).square().mean())
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        return [accelerator.num_processes, torch.cat([accelerator.gather_for_metrics(model(x)) for x in loader])]


def with_lightning(folder):
    from test_lightning import Classifier, loader, trainer

    torch.manual_seed(0)
    fitter = trainer(folder, strategy="ddp", devices=2, accumulate_grad_batches=2)
    fitter.fit(model := Classifier(), loader(shuffle=True), loader())
    return [dict(fitter.callback_metrics), model.net[-1].weight, model.all_gather(torch.tensor(fitter.global_rank))]


if __name__ == "__main__":
    library, folder = sys.argv[1:]
    torch.save(globals()[f"with_{library}"](folder), f"{folder}/{os.environ['RANK']}.pt")
