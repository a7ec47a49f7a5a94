"""FEAT: prototypes that attend to each other. Ye et al., CVPR 2020."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from libfs.heads.geometry import class_means, squared_distances
from libfs.training.methods.base import Inputs, Method, State


class FEAT(Method):
    def __init__(self, inputs: Inputs, temperature: float, contrast_weight: float, contrast_temperature: float) -> None:
        super().__init__(inputs)
        self.temperature = temperature
        self.contrast_weight, self.contrast_temperature = contrast_weight, contrast_temperature
        self.project = nn.Linear(inputs.width, 3 * inputs.width, bias=False)
        self.merge = nn.Linear(inputs.width, inputs.width)
        self.norm = nn.LayerNorm(inputs.width)
        nn.init.normal_(self.project.weight, std=inputs.width**-0.5)
        nn.init.xavier_normal_(self.merge.weight)

    def attend(self, sets: Tensor) -> Tensor:
        """One layer of self-attention within each set [..., members, d]."""
        queries, keys, values = self.project(sets).chunk(3, -1)
        attention = F.dropout((queries @ keys.mT * self.inputs.width**-0.5).softmax(-1), 0.1, self.training)
        return self.norm(sets + F.dropout(self.merge(attention @ values), 0.5, self.training))

    def solve(self, support: Tensor, targets: Tensor) -> State:
        return {"prototypes": self.attend(class_means(support, targets))}

    def logits(self, state: State, query: Tensor) -> Tensor:
        return -squared_distances(query, state["prototypes"]) / self.temperature

    def forward(self, support: Tensor, targets: Tensor, query: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Adds the contrastive loss: every row should be nearest to the centre of its attended class."""
        loss, logits = super().forward(support, targets, query, labels)
        rows, classes = torch.cat([support, query]), torch.cat([targets.argmax(1), labels])
        centres = self.attend(rows[classes.argsort(stable=True)].unflatten(0, (targets.shape[1], -1))).mean(1)
        contrast = F.cross_entropy(-squared_distances(rows, centres) / self.contrast_temperature, classes)
        return loss + self.contrast_weight * contrast, logits
