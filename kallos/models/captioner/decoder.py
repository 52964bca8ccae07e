"""MMMB equations 3 to 9, after Show, Attend and Tell (Xu et al. 2015): an attention LSTM.

B rows, L locations, C channels, T words, K words in the vocabulary.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class State(NamedTuple):
    features: Tensor  # [B, L, C]
    # The features' half of the attention layer, which no word changes.
    keys: Tensor
    hidden: Tensor
    cell: Tensor

    def take(self, rows: Tensor) -> "State":
        return State(*(values[rows] for values in self))


class AttentionLstm(nn.Module):
    def __init__(
        self, words: int, channels: int, embedding: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.first_state = nn.Linear(channels, 2 * width)
        self.feature_keys = nn.Linear(channels, width)
        self.hidden_query = nn.Linear(width, width, bias=False)
        self.energy = nn.Linear(width, 1, bias=False)
        self.embedding = nn.Embedding(words, embedding)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.lstm = nn.LSTMCell(embedding + channels, width)
        self.from_hidden = nn.Linear(width, embedding)
        self.from_context = nn.Linear(channels, embedding, bias=False)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(embedding, words))

    def start(self, features: Tensor) -> State:
        hidden, cell = self.first_state(features.mean(dim=1)).tanh().chunk(2, dim=1)
        return State(features, self.feature_keys(features), hidden, cell)

    def step(self, state: State, previous: Tensor) -> tuple[State, Tensor, Tensor]:
        """From the previous words [B]: the next state, `output`'s input, and attention [B, L]."""
        energies = self.energy((state.keys + self.hidden_query(state.hidden)[:, None]).tanh())  # 3
        attention = energies[:, :, 0].float().softmax(dim=1)  # 4
        context = torch.einsum("bl,blc->bc", attention, state.features)  # 5
        word = self.embedding(previous)
        hidden, cell = self.lstm(torch.cat([word, context], 1), (state.hidden, state.cell))  # 6-8
        deep = word + self.from_hidden(hidden) + self.from_context(context)  # Inside 9.
        return state._replace(hidden=hidden, cell=cell), deep, attention

    def forward(self, features: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Given each true previous word [B, T]: logits [B, T, K] and attention [B, T, L]."""
        state, steps = self.start(features), []
        for words in previous.unbind(dim=1):
            state, *outputs = self.step(state, words)
            steps.append(outputs)
        deep, attention = (torch.stack(values, dim=1) for values in zip(*steps, strict=True))
        return self.output(deep), attention
