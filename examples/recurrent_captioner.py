"""A whole captioner of your own: a GRU that attends to the regions.

ciic fit ... --plugin examples/recurrent_captioner.py model.name=recurrent model.intervention=none
"""

import torch
from torch import Tensor, nn

from ciic import plugins
from ciic.plugins import Cache, CacheSize, Config, Memory, Packing, Tables, Tokens


class RecurrentDecoder(plugins.Decoder):
    def __init__(self, config: plugins.ModelConfig, words: int) -> None:
        super().__init__()
        self.width = width = config.width
        self.words, self.cell = nn.Embedding(words, width), nn.GRUCell(width, width)
        self.attention, self.output = plugins.CrossAttention(config), nn.Linear(2 * width, words)

    def remember(self, regions: Tensor, packing: Packing) -> Memory:
        return Memory([self.attention.source(regions, packing)], [])

    def new_cache(self, size: CacheSize) -> Cache:
        return Cache.of(size, self.output.weight, states=[self.width])

    def forward(self, tokens: Tokens, memory: Memory, cache: Cache | None = None) -> Tensor:
        x = self.words(tokens.ids)
        if cache:
            # In search, each caption has one new word. Its state follows it through the beam.
            state = cache.states[0].view(-1, self.width)
            hidden = state.copy_(self.cell(x, state))
        else:
            # In training, all captions' words come as rows, without padding.
            states: list[Tensor] = []
            for words in tokens.by_caption.pad(x).unbind(dim=1):
                states.append(self.cell(words, states[-1] if states else None))
            hidden = tokens.by_caption.unpad(torch.stack(states, dim=1))
        seen = self.attention(hidden, tokens.by_image, memory.layers[0])
        logits: Tensor = self.output(torch.cat([hidden, seen], dim=1))
        return logits


@plugins.MODELS.register("recurrent")
class RecurrentCaptioner(plugins.CIIC):
    def build_decoder(self, config: Config, words: int, tables: Tables) -> plugins.Decoder:
        return RecurrentDecoder(config.model, words)
