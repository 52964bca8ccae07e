"""Text encoders: a pretrained BERT, and Kim's 2014 Text-CNN. B rows, T tokens."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kallos.compute.devices import upload
from kallos.compute.kernels import use_fast_linear
from kallos.compute.onnx_runtime import Exportable
from kallos.data.comments import Cleaning, training_comments
from kallos.data.vocabulary import PAD, Vocabulary, commonest_words, pad
from kallos.encoders import hub
from kallos.encoders.padding import length_groups, pack
from kallos.errors import Refusal
from kallos.settings import PartName
from kallos.tasks.context import BuildContext, Part

TEXT_CNN = "textcnn"
_CNN_WORDS = 50_000
_CNN_EMBEDDING = 300
_CNN_WINDOWS = (3, 4, 5)
_CNN_FILTERS = 100
# No token is longer, so the text past this many characters a token is never read.
_MOST_CHARACTERS_A_TOKEN = 100
# What one more pass through BERT costs a CPU, in tokens of padding.
_PASS_COST = 96
# cuDNN's kernel is left out: it plans anew for each shape, which takes longer than the pass.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TextEncoder(nn.Module, ABC):
    width: int
    # The most tokens of a text that are read.
    limit: int

    @abstractmethod
    def tokenize(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def summarise(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Padded tokens [B, T] to one vector a row [B, width]."""

    def batch(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Padded to the longest of the batch, because masked padding changes no result.

        Both stay on the CPU: reading lengths back from a GPU would make the CPU wait for it.
        """
        whole = self.tokenize([text[: self.limit * _MOST_CHARACTERS_A_TOKEN] for text in texts])
        tokens, mask = pad([numbers[: self.limit] for numbers in whole], at_least=1)
        return torch.tensor(tokens), torch.tensor(mask)

    def upload(self, values: Tensor) -> Tensor:
        return upload(values, next(self.parameters()).device)

    def forward(self, texts: Sequence[str]) -> Tensor:
        return self.summarise(*self.batch(texts))


def text_parts(name: str) -> list[PartName]:
    return [] if name == TEXT_CNN else [PartName("text_encoder", name)]


def text_encoder(
    context: BuildContext, name: str, max_tokens: int, cleaning: Cleaning
) -> TextEncoder:
    if name == TEXT_CNN:
        return TextCnn(context, max_tokens, cleaning)
    return Bert(context, name, max_tokens, other_tokens=2)


class Bert(TextEncoder, Exportable):
    """`other_tokens` of the `max_tokens` are not text: [CLS], [SEP] and any image tokens."""

    def __init__(
        self, context: BuildContext, name: str, max_tokens: int, other_tokens: int
    ) -> None:
        from tokenizers import Tokenizer
        from transformers import BertModel

        super().__init__()
        part = context.part(name)
        with hub.fetching(name):
            description = context.document("text_encoder", lambda: _describe_bert(part))
            config = hub.rebuild_config(description["config"])
            if context.is_new:
                self.network, report = BertModel.from_pretrained(
                    part.source,
                    **hub.options_for(part),
                    add_pooling_layer=False,
                    dtype=torch.float32,
                    output_loading_info=True,
                )
                hub.refuse_missing_weights(name, list(report["missing_keys"]))
            else:
                self.network = BertModel(config, add_pooling_layer=False)
            rules = context.document("tokenizer", lambda: _describe_tokenizer(part))
        use_fast_linear(self.network)
        self.tokenizer = Tokenizer.from_str(json.dumps(rules))
        self.cls, self.sep = description["cls"], description["sep"]
        self.width = config.hidden_size
        self.limit = max_tokens - other_tokens
        if max_tokens > config.max_position_embeddings:
            raise Refusal(f"model.max_tokens: {name} takes {config.max_position_embeddings}.")
        if self.limit < 1:
            raise Refusal(f"model.max_tokens must be above {other_tokens}, to leave room for text.")

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        encoded = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [text.ids for text in encoded]

    def embed(self, tokens: Tensor) -> Tensor:
        return self.network.embeddings.word_embeddings(self.upload(tokens))

    def forward_embedded(
        self, embedded: Tensor, segments: Tensor, positions: Tensor, mask: Tensor
    ) -> Tensor:
        """The last layer's first token [B, width]. BERT adds segments and positions, and norms."""
        inputs = embedded, segments, positions, mask
        if embedded.is_cpu:
            return self.forward_grouped(*inputs)
        return self.in_its_precision(lambda: [self.forward_packed(*inputs)])[0]

    def forward_grouped(
        self, embedded: Tensor, segments: Tensor, positions: Tensor, mask: Tensor
    ) -> Tensor:
        """A pass for each group of like lengths, which takes the least arithmetic."""
        lengths, order = mask.sum(dim=1).sort(stable=True)
        firsts: list[Tensor] = []
        for group in length_groups(lengths.tolist(), _PASS_COST):
            rows, kept = order[group], slice(int(lengths[group.stop - 1]))
            firsts += self.run(
                *(part[rows, kept] for part in (embedded, segments, positions, mask))
            )
        return torch.cat(firsts)[order.argsort()]

    def forward_packed(
        self, embedded: Tensor, segments: Tensor, positions: Tensor, mask: Tensor
    ) -> Tensor:
        """One pass, in which a token attends only to its own row. It takes the fewest commands."""
        rows, tokens, starts = map(torch.from_numpy, pack(mask.sum(dim=1).numpy()))
        sources = (rows.clamp(min=0) * mask.shape[1] + tokens).flatten()
        lines = (
            embedded.flatten(0, 1).index_select(0, self.upload(sources)).unflatten(0, rows.shape)
        )
        labels = (
            self.upload(part.flatten()[sources].view_as(rows)) for part in (segments, positions)
        )
        owners, firsts = self.upload(rows), self.upload(starts)
        same_row = owners[:, None, :, None] == owners[:, None, None, :]
        return self._through_layers(
            lines, *labels, mask=same_row, pick=lambda x: x.flatten(0, 1)[firsts]
        )

    def compute(self, *inputs: Tensor) -> Sequence[Tensor]:
        *sequence, mask = inputs
        return [self._through_layers(*sequence, mask=mask[:, None, None], pick=lambda x: x[:, 0])]

    def _through_layers(
        self, *sequence: Tensor, mask: Tensor, pick: Callable[[Tensor], Tensor]
    ) -> Tensor:
        embedded, segments, positions = sequence
        hidden = self.network.embeddings(
            inputs_embeds=embedded, token_type_ids=segments, position_ids=positions
        )
        *layers, last = self.network.encoder.layer
        with sdpa_kernel(_ATTENTION_KERNELS):
            for layer in layers:
                hidden = layer(hidden, mask)
            attended, _ = last.attention.self(hidden, mask)
        # Past the last attention, no other token can reach the ones that are read.
        return last.feed_forward_chunk(last.attention.output(pick(attended), pick(hidden)))

    def example(self, rows: int) -> tuple[Tensor, ...]:
        positions = torch.arange(3 + 2 * rows).repeat(rows, 1)
        embedded = self.embed(torch.randint_like(positions, self.network.config.vocab_size))
        # Each row has its own amount of padding.
        return embedded, positions % 2, positions, positions < 4 + torch.arange(rows)[:, None]

    def summarise(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """[CLS] text [SEP], as BERT was pretrained."""
        lengths = mask.sum(dim=1, keepdim=True)
        tokens = nn.functional.pad(nn.functional.pad(tokens, (1, 0), value=self.cls), (0, 1))
        positions = torch.arange(tokens.shape[1]).expand_as(tokens)
        tokens = tokens.masked_fill(positions == lengths + 1, self.sep)
        segments = torch.zeros_like(tokens)
        return self.forward_embedded(
            self.embed(tokens), segments, positions, positions <= lengths + 1
        )


def _describe_bert(part: Part) -> dict[str, Any]:
    from transformers import AutoConfig, AutoTokenizer

    name, options = part.source, hub.options_for(part)
    config = AutoConfig.from_pretrained(name, **options)
    if config.model_type != "bert":
        raise Refusal(f"model.text_encoder must be a BERT, and {name} is a {config.model_type}.")
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    special_tokens = {"cls": tokenizer.cls_token_id, "sep": tokenizer.sep_token_id}
    return {"config": hub.describe_config(config)} | special_tokens


def _describe_tokenizer(part: Part) -> dict[str, Any]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(part.source, **hub.options_for(part))
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    # Without added tokens, "[SEP]" in a comment is three pieces of text like any other.
    return rules | {"added_tokens": [], "truncation": None, "padding": None}


class TextCnn(TextEncoder):
    """Word embeddings, filters over 3, 4 and 5 words, and each filter's maximum."""

    def __init__(self, context: BuildContext, max_tokens: int, cleaning: Cleaning) -> None:
        super().__init__()
        known = context.document(
            "vocabulary", lambda: commonest_words(training_comments(context, cleaning), _CNN_WORDS)
        )
        self.vocabulary = Vocabulary(known)
        self.limit = max_tokens
        self.width = _CNN_FILTERS * len(_CNN_WINDOWS)
        self.embedding = nn.Embedding(len(self.vocabulary), _CNN_EMBEDDING, padding_idx=PAD)
        # Small, so that a word which training never met adds next to nothing.
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.filters = nn.ModuleList(
            nn.Conv1d(_CNN_EMBEDDING, _CNN_FILTERS, window) for window in _CNN_WINDOWS
        )

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return list(map(self.vocabulary.encode, texts))

    def summarise(self, tokens: Tensor, mask: Tensor) -> Tensor:
        tokens, mask = self.upload(tokens), self.upload(mask)
        embedded = (self.embedding(tokens) * mask[:, :, None]).transpose(1, 2)
        # A window starts at each real word, and sees zeros past the last.
        responses = [
            filters(nn.functional.pad(embedded, (0, window - 1))).relu() * mask[:, None]
            for window, filters in zip(_CNN_WINDOWS, self.filters, strict=True)
        ]
        return torch.cat(responses, dim=1).amax(dim=2)
