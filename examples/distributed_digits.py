"""Train on digits in several processes: python -m tensorlite run --nproc-per-node 2 distributed_digits.py"""

import torch
from sklearn.datasets import load_digits
from torch import distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
train = TensorDataset(images[:1500], labels[:1500])
sampler = DistributedSampler(train)

layers = nn.Sequential(nn.Linear(64, 128), nn.SyncBatchNorm(128), nn.ReLU(), nn.Linear(128, 10))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for epoch in range(10):
    sampler.set_epoch(epoch)
    for x, y in DataLoader(train, batch_size=25, sampler=sampler):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

if dist.get_rank() == 0:
    right = layers.eval()(images[1500:]).argmax(1) == labels[1500:]
    print(f"test accuracy {100 * right.float().mean():.1f}%")
dist.destroy_process_group()
