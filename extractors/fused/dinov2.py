"""DINOv2's vision transformers (Oquab et al., 2023), whose pooled vector is the class token."""

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder, Encoding, layer_normalise
from libfs.extractors.fused.layers import Rescale
from libfs.extractors.fused.state import State
from libfs.extractors.fused.transformer import BlockLayers, PatchEmbedding, TransformerBlock, attention_of_one

_CLASS_TOKEN = slice(0, 1)
_PATCHES = slice(1, None)


class DinoV2(Encoder):
    def __init__(self, backbone: Backbone, target: Target, state: State) -> None:
        super().__init__(backbone, target)
        positions = state["pos_embed"]
        self.embed = PatchEmbedding(state.layer("patch_embed.proj"), positions[:, _PATCHES], backbone.view.size, target)
        self.class_token = target.put(state["cls_token"] + positions[:, _CLASS_TOKEN])
        layers = [_layers_of(block) for block in state.numbered("blocks.")]
        self.blocks = [TransformerBlock(block, target, "gelu") for block in layers]
        self.final_scale = Rescale(state.layer("norm"), target)
        query, key, _ = layers[-1].query_key_value.thirds()
        self.last_query_weight = target.in_float32.keep(query.weight)
        self.last_query_bias = target.in_float32.keep(query.bias)
        self.last_key_weight = target.in_float32.keep(key.weight)

    def encode(self, images: Tensor) -> Encoding:
        *inner_blocks, last_block = self.blocks
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), self.embed(images)], 1)
        maps = {}
        for stage, block in enumerate(inner_blocks, start=1):
            tokens = block(tokens)
            if stage in self.tapped_stages:
                maps[stage] = layer_normalise(tokens[:, _PATCHES].float())
        attention = self._class_attention(tokens) if self.wants_attention else None

        last_stage = len(self.blocks)
        if last_stage in self.tapped_stages:
            tokens = last_block(tokens)
            maps[last_stage] = self._final_norm(tokens[:, _PATCHES])
        else:
            tokens = last_block(tokens, only=_CLASS_TOKEN)
        return Encoding(self._final_norm(tokens[:, 0]), maps, attention)

    def _final_norm(self, tokens: Tensor) -> Tensor:
        return self.final_scale(layer_normalise(tokens.float()))

    def _class_attention(self, tokens: Tensor) -> Tensor:
        """From the last block's input, the class token's attention to the patches, averaged over the heads."""
        tokens = layer_normalise(tokens.float())
        query = F.linear(tokens[:, 0], self.last_query_weight, self.last_query_bias)
        return attention_of_one(query, self.last_key_weight, tokens[:, _PATCHES]).mean(1)


def _layers_of(block: State) -> BlockLayers:
    return BlockLayers(
        query_key_value=block.layer("attn.qkv").after(block.layer("norm1")),
        merge=block.layer("attn.proj").scaled(block["ls1.gamma"]),
        widen=block.layer("mlp.fc1").after(block.layer("norm2")),
        narrow=block.layer("mlp.fc2").scaled(block["ls2.gamma"]),
    )
