"""Choosing a sentence, word by word: greedily as the paper does, or by beam search."""

import torch
from torch import Tensor

from kallos.data.vocabulary import END, PAD, START, UNKNOWN
from kallos.models.captioner.decoder import AttentionLstm, State


def greedy(decoder: AttentionLstm, features: Tensor, most_words: int) -> list[list[int]]:
    state = decoder.start(features)
    words = torch.full((len(features),), START, device=features.device)
    ended = torch.zeros_like(words, dtype=torch.bool)
    chosen = []
    for position in range(most_words):
        state, log_probs = _next_word(decoder, state, words, position)
        words = log_probs.argmax(dim=1)
        ended |= words == END
        chosen.append(words.masked_fill(ended, PAD))
        if ended.all():
            break
    return [[word for word in row if word != PAD] for row in torch.stack(chosen, dim=1).tolist()]


def beam_search(decoder: AttentionLstm, features: Tensor, most_words: int, width: int) -> list[int]:
    """The likeliest sentence for one image's features [L, C], unfinished if none ends."""
    state = decoder.start(features[None])
    sentences = torch.full((1, 1), START, device=features.device)
    totals = features.new_zeros(1)
    finished: list[tuple[float, list[int]]] = []
    for position in range(most_words):
        state, log_probs = _next_word(decoder, state, sentences[:, -1], position)
        candidates = (totals[:, None] + log_probs).flatten()
        totals, best = candidates.topk(min(width - len(finished), int(candidates.isfinite().sum())))
        parents, words = best // log_probs.shape[1], best % log_probs.shape[1]
        sentences = torch.cat([sentences[parents], words[:, None]], dim=1)
        ended = words == END
        # Judged by the word, or the shortest sentence would always win.
        per_word = (totals[ended] / (position + 1)).tolist()
        finished += zip(per_word, sentences[ended, 1:-1].tolist(), strict=True)
        if ended.all():
            break
        state, sentences, totals = state.take(parents[~ended]), sentences[~ended], totals[~ended]
    return max(finished)[1] if finished else sentences[0, 1:].tolist()


def _next_word(
    decoder: AttentionLstm, state: State, previous: Tensor, position: int
) -> tuple[State, Tensor]:
    """Log-probabilities [B, K]. A caption holds only real words, and at least one."""
    state, deep, _ = decoder.step(state, previous)
    log_probs = decoder.output(deep).float().log_softmax(dim=1)
    log_probs[:, [PAD, UNKNOWN, START, *([] if position else [END])]] = -torch.inf
    return state, log_probs
