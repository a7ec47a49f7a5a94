"""ResNets, DenseNets, BiT, DINOv2 and SigLIP rewritten for inference: a faster way to be an `Encoder`.

Each computes what its original computes, with fewer passes over memory. They are built from the weights alone,
since importing timm or transformers takes longer than loading them.
"""
