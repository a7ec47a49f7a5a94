"""ResNets, DenseNets and vision transformers rewritten for inference, as lists of stages.

Each computes what timm's model computes, with fewer passes over memory. Any other model runs as it is.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from timm.layers import LayerScale, Mlp
from timm.models import densenet, resnet, vision_transformer
from torch import Tensor, nn
from torch.nn import functional as F

from libfs.extractors.layers import Conv, Linear, Step, Target, affine_of, fuse, rectifier


class Stages(NamedTuple):
    """`stages[0]`, the stem, takes float32 images. `finish` pools the last stage's output to [b, d]."""

    stages: list[Step]
    finish: Step
    # From a stage's output and its number, float32 places [b, side², channels] for taps.
    places: Callable[[Tensor, int], Tensor] = lambda x, _: x.flatten(2).mT.float()
    # From the last stage's input, the class token's attention to the places [b, side²].
    attention: Step | None = None


def rewrite(model: Any, target: Target) -> Stages:
    """`model` is a timm model in eval mode, without its classifier."""
    if _is_plain_resnet(model):
        return _resnet(model, target)
    if _is_plain_densenet(model):
        return _densenet(model, target)
    if _is_plain_transformer(model):
        return _transformer(model, target)
    # Weight standardisation and the like lose accuracy on rounded weights, so these stay in float32.
    model = model.to(target.device, memory_format=torch.channels_last)

    def run(x: Tensor) -> Tensor:
        with torch.autocast(target.device.type, target.dtype, enabled=target.dtype != torch.float32):
            return model(x)

    return Stages([run], lambda x: x)


def _chain(*steps: Step) -> Step:
    def run(x: Tensor) -> Tensor:
        for step in steps:
            x = step(x)
        return x

    return run


def _made_of(model: nn.Module, *kinds: type) -> bool:
    return all(type(module) in kinds for module in model.modules())


def _average(x: Tensor) -> Tensor:
    return x.mean((2, 3), dtype=torch.float32)


def _max_pool(x: Tensor) -> Tensor:
    """A 3 x 3 max pool of stride 2 over rectified values."""
    if x.device.type != "cpu" or x.shape[2] % 2 or x.shape[3] % 2:
        return F.max_pool2d(x, 3, 2, 1)
    # Non-negative floats sort as their bits do, and torch's CPU pool spends most of its time on indices.
    bits = x.view(torch.int16 if x.element_size() == 2 else torch.int32)
    rows = torch.maximum(bits[:, :, ::2], bits[:, :, 1::2])
    torch.maximum(rows[:, :, 1:], bits[:, :, 1:-1:2], out=rows[:, :, 1:])
    cells = torch.maximum(rows[..., ::2], rows[..., 1::2])
    torch.maximum(cells[..., 1:], rows[..., 1:-1:2], out=cells[..., 1:])
    return cells.view(x.dtype)


def _is_plain_resnet(model: Any) -> bool:
    kinds = (nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)
    return (
        type(model) is resnet.ResNet
        and type(model.conv1) is nn.Conv2d
        and type(model.act1) is nn.ReLU
        and type(model.maxpool) is nn.MaxPool2d
        and all(_made_of(layer, resnet.BasicBlock, resnet.Bottleneck, *kinds) for layer in _layers(model))
    )


def _layers(model: Any) -> list[nn.Sequential]:
    return [model.layer1, model.layer2, model.layer3, model.layer4]


def _resnet(model: Any, target: Target) -> Stages:
    def residual(block: Any) -> Step:
        depth = 3 if isinstance(block, resnet.Bottleneck) else 2
        *inner, last = (
            fuse(getattr(block, f"conv{i}"), getattr(block, f"bn{i}"), target, "relu") for i in range(1, depth + 1)
        )
        body = _chain(*inner)
        if block.downsample is None:
            return lambda x: last(body(x), x)
        shortcut = fuse(block.downsample[0], block.downsample[1], target)
        return lambda x: last(body(x), shortcut(x))

    stem = _chain(target.put, fuse(model.conv1, model.bn1, target, "relu"), _max_pool)
    return Stages([stem, *(_chain(*map(residual, layer)) for layer in _layers(model))], _average)


def _is_plain_densenet(model: Any) -> bool:
    return (
        type(model) is densenet.DenseNet
        and not hasattr(model.features, "conv1")
        and type(model.features.pool0) is nn.MaxPool2d
    )


def _densenet(model: Any, target: Target) -> Stages:
    """Channels of a dense block vary little around large means, which half precision rounds away on
    smooth images. So the stem runs in float32, and every block holds its channels minus their means."""

    def rectify(norm: nn.BatchNorm2d, means: Tensor) -> Step:
        scale, shift = affine_of(norm)
        return rectifier(scale, shift + scale * means[: len(scale)], target)

    def grow(layer: Any, means: Tensor) -> Step:
        own_means = means[layer.norm1.num_features :][: layer.conv2.out_channels]
        body = _chain(
            rectify(layer.norm1, means),
            fuse(layer.conv1, layer.norm2, target, "relu"),
            Conv(layer.conv2.weight, -own_means, target, like=layer.conv2),
        )
        return lambda x: torch.cat([x, body(x)], 1)

    def enter(index: int, means: Tensor) -> Step:
        if index == 1:
            offset = means[: parts.conv0.out_channels, None, None].to(target.device)
            return lambda x: (x - offset).to(target.dtype)
        conv = getattr(parts, f"transition{index - 1}").conv
        # Averaging commutes with the 1 x 1 convolution, and leaves it a quarter of the work.
        return _chain(nn.AvgPool2d(2), Conv(conv.weight, -means[: conv.out_channels], target))

    parts = model.features
    stages = [_chain(fuse(parts.conv0, parts.norm0, Target(target.device, torch.float32), "relu"), _max_pool)]
    for index in range(1, 5):
        last_norm = parts.norm5 if index == 4 else getattr(parts, f"transition{index}").norm
        means = last_norm.running_mean.to(target.dtype).float()
        layers = (grow(layer, means) for layer in getattr(parts, f"denseblock{index}").values())
        stages.append(_chain(enter(index, means), *layers, rectify(last_norm, means)))
    return Stages(stages, _average)


def _is_plain_transformer(model: Any) -> bool:
    return (
        type(model) is vision_transformer.VisionTransformer
        and "dinov2" in model.pretrained_cfg["architecture"]
        and model.num_prefix_tokens == 1
        and all(type(block.mlp) is Mlp and type(block.ls1) is LayerScale for block in model.blocks)
    )


def _transformer(model: Any, target: Target) -> Stages:
    # torch's fused CPU attention is fast in bfloat16 with AMX only. Elsewhere two plain products win.
    plain_attention = target.onednn and not torch.cpu.get_capabilities().get("amx_bf16")

    def normalise(x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], eps=model_eps)

    def after_norm(norm: Any, linear: Any, gain: Tensor | float = 1.0, activation: str = "none") -> Linear:
        weight = (linear.weight.T * gain).T
        return Linear(weight * norm.weight, linear.bias * gain + weight @ norm.bias, target, activation)

    def before_scale(linear: Any, scale: Any) -> Linear:
        return Linear(linear.weight * scale.gamma[:, None], linear.bias * scale.gamma, target)

    def encoder(block: Any) -> Step:
        heads = block.attn.num_heads
        gain = torch.ones(3 * width)
        gain[:width] = block.attn.scale
        project = after_norm(block.norm1, block.attn.qkv, gain)
        merge = before_scale(block.attn.proj, block.ls1)
        widen = after_norm(block.norm2, block.mlp.fc1, activation="gelu")
        narrow = before_scale(block.mlp.fc2, block.ls2)

        def run(x: Tensor) -> Tensor:
            q, k, v = project(normalise(x)).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            if plain_attention:
                # The softmax ignores the keys' mean, and without it the scores lose less to rounding.
                k = k.contiguous()
                scores = q @ k.sub_(k.mean(2, keepdim=True)).mT
                mixed = torch.softmax(scores, -1, out=scores) @ v
            else:
                mixed = F.scaled_dot_product_attention(q, k, v, scale=1.0)
            x = merge(mixed.transpose(1, 2).flatten(2), x)
            return narrow(widen(normalise(x)), x)

        return run

    width, model_eps = model.embed_dim, model.norm.eps
    patch = model.patch_embed.proj
    side = patch.kernel_size[0]
    embed = Linear(patch.weight.permute(0, 2, 3, 1).flatten(1), patch.bias, target)
    positions = target.put(model.pos_embed[:, 1:])
    class_token = target.put(model.cls_token + model.pos_embed[:, :1])
    final_scale, final_shift = (p.detach().to(target.device) for p in (model.norm.weight, model.norm.bias))

    def stem(x: Tensor) -> Tensor:
        patches = target.put(x).permute(0, 2, 3, 1).unfold(1, side, side).unfold(2, side, side)  # [b, g, g, 3, s, s]
        tokens = embed(patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2)) + positions
        return torch.cat([class_token.expand(len(x), -1, -1), tokens], 1)

    def places(x: Tensor, stage: int) -> Tensor:
        tokens = normalise(x[:, 1:].float())
        return torch.addcmul(final_shift, tokens, final_scale) if stage == len(encoders) else tokens

    def finish(x: Tensor) -> Tensor:
        return normalise(x[:, 0].float()) * final_scale + final_shift

    def attention(x: Tensor) -> Tensor:
        """Averaged over the heads. One row of the matrix is cheap to compute again."""
        query, key = query_and_key(normalise(x)).float().unflatten(-1, (2, last_heads, -1)).unbind(2)
        return ((query[:, :1] * key[:, 1:]).sum(-1) * query.shape[-1] ** -0.5).softmax(1).mean(-1)

    encoders, last = [encoder(block) for block in model.blocks], model.blocks[-1]
    weight, bias, last_heads = last.attn.qkv.weight[: 2 * width], last.attn.qkv.bias[: 2 * width], last.attn.num_heads
    query_and_key = after_norm(last.norm1, SimpleNamespace(weight=weight, bias=bias))
    return Stages([stem, *encoders], finish, places, attention)
