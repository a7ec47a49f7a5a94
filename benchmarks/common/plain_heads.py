"""The papers' heads as one would first write them: one episode at a time, on all features."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def mlp(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    with support.device:
        first, last = nn.Linear(support.shape[1], 512), nn.Linear(512, int(labels.max()) + 1)
    network = nn.Sequential(first, nn.Tanh(), last)
    optimiser = torch.optim.Adam(network.parameters(), 5e-4)
    for _ in range(100):
        optimiser.zero_grad()
        (F.cross_entropy(network(support), labels) + 0.1 * (first.weight.norm() + last.weight.norm())).backward()
        optimiser.step()
    return network(query)


def baseline(support: Tensor, labels: Tensor, query: Tensor, cosine: bool = False) -> Tensor:
    layer = nn.Linear(support.shape[1], int(labels.max()) + 1, bias=not cosine).to(support.device)
    if cosine:
        nn.utils.parametrizations.weight_norm(layer)
        support, query = (2 * rows / (rows.norm(dim=1, keepdim=True) + 1e-5) for rows in (support, query))
    optimiser = torch.optim.SGD(layer.parameters(), 0.01, momentum=0.9, dampening=0.9, weight_decay=1e-3)
    for _ in range(100):
        for batch in torch.randperm(len(support)).split(4):
            optimiser.zero_grad()
            F.cross_entropy(layer(support[batch]), labels[batch]).backward()
            optimiser.step()
    return layer(query)


def mahalanobis(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    task, eye, scores = support.T.cov(), torch.eye(support.shape[1], device=support.device), []
    for label in labels.unique():
        members = support[labels == label]
        share = len(members) / (len(members) + 1)
        precision = torch.inverse(share * members.T.cov().nan_to_num() + (1 - share) * task + eye)
        offsets = query - members.mean(0)
        scores.append(-((offsets @ precision) * offsets).sum(1))
    return torch.stack(scores, 1)
