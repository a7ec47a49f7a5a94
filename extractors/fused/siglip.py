"""SigLIP 2's towers (Tschannen et al., 2025), from tensors that have transformers' names."""

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder, Encoding, layer_normalise
from libfs.extractors.fused.layers import Linear, Rescale
from libfs.extractors.fused.state import Affine, State
from libfs.extractors.fused.transformer import (
    HEAD_WIDTH,
    BlockLayers,
    PatchEmbedding,
    TransformerBlock,
    attention_of_one,
)

_LAST_TOKEN = slice(-1, None)


class Siglip(Encoder):
    """The image tower. It has no class token: a learned query pools the patches."""

    def __init__(self, backbone: Backbone, target: Target, state: State) -> None:
        super().__init__(backbone, target)
        positions = state["embeddings.position_embedding.weight"][None]
        self.embed = PatchEmbedding(state.layer("embeddings.patch_embedding"), positions, backbone.view.size, target)
        self.blocks = _blocks_of(state, target)
        self.final_scale = Rescale(state.layer("post_layernorm"), target)
        self.pool = _PoolingHead(state.under("head"), target.in_float32)

    def encode(self, images: Tensor) -> Encoding:
        *inner_blocks, last_block = self.blocks
        tokens = self.embed(images)
        maps = {}
        for stage, block in enumerate(inner_blocks, start=1):
            tokens = block(tokens)
            if stage in self.tapped_stages:
                maps[stage] = layer_normalise(tokens.float())

        tokens = self.final_scale(layer_normalise(last_block(tokens).float()))
        last_stage = len(self.blocks)
        if last_stage in self.tapped_stages:
            maps[last_stage] = tokens
        attention = self.pool.attention(tokens)
        return Encoding(self.pool(tokens, attention), maps, attention.mean(1) if self.wants_attention else None)


class _PoolingHead:
    """Attention from one learned query, and then an MLP that is added to its result."""

    def __init__(self, state: State, target: Target) -> None:
        query, key, value = Affine(state["attention.in_proj_weight"], state["attention.in_proj_bias"]).thirds()
        self.query = target.keep(F.linear(state["probe"][0], query.weight, query.bias))
        self.key_weight = target.keep(key.weight)
        self.value_weight = target.keep(value.weight).unflatten(0, (-1, HEAD_WIDTH))  # [heads, 64, width]
        self.value_bias = target.keep(value.bias)
        self.merge = Linear(state.layer("attention.out_proj"), target)
        self.widen = Linear(state.layer("mlp.fc1").after(state.layer("layernorm")), target, "gelu_tanh")
        self.narrow = Linear(state.layer("mlp.fc2"), target)

    def attention(self, tokens: Tensor) -> Tensor:
        """Each head's attention [b, heads, n] to tokens [b, n, width]."""
        return attention_of_one(self.query, self.key_weight, tokens)

    def __call__(self, tokens: Tensor, attention: Tensor) -> Tensor:
        # Averaging commutes with the value layer, which then runs on one token per head.
        averages = attention @ tokens  # [b, heads, width]
        values = torch.einsum("bhw,hvw->bhv", averages, self.value_weight).flatten(1) + self.value_bias
        pooled = self.merge(values)
        return self.narrow.plus(pooled, self.widen(layer_normalise(pooled)))


class SiglipText:
    """The text tower without its token table. A text's embedding comes from its last position, padding or not."""

    def __init__(self, target: Target, state: State) -> None:
        self.target = target
        self.positions = target.in_float32.keep(state["embeddings.position_embedding.weight"])
        self.blocks = _blocks_of(state, target)
        self.project = Linear(state.layer("head").after(state.layer("final_layer_norm")), target.in_float32)

    def __call__(self, token_rows: Tensor) -> Tensor:
        """Rows of the token table [b, positions, width] to float32 embeddings [b, d]."""
        *inner_blocks, last_block = self.blocks
        tokens = self.target.put(token_rows + self.positions)
        for block in inner_blocks:
            tokens = block(tokens)
        last_token = last_block(tokens, only=_LAST_TOKEN)[:, 0]
        return self.project(layer_normalise(last_token.float()))


def _blocks_of(tower: State, target: Target) -> list[TransformerBlock]:
    return [TransformerBlock(_layers_of(block), target, "gelu_tanh") for block in tower.numbered("encoder.layers.")]


def _layers_of(block: State) -> BlockLayers:
    parts = [block.layer(f"self_attn.{name}") for name in ("q_proj", "k_proj", "v_proj")]
    joined = Affine(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))
    return BlockLayers(
        query_key_value=joined.after(block.layer("layer_norm1")),
        merge=block.layer("self_attn.out_proj"),
        widen=block.layer("mlp.fc1").after(block.layer("layer_norm2")),
        narrow=block.layer("mlp.fc2"),
    )
