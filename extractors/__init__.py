"""An image or a text to features.

`naming` turns what users type into a `Backbone`, which describes a network, and `weights` finds its tensors.
Every backbone then runs behind one `Encoder`, from `general` or from the faster `fused`. `network` pools an encoder's
maps into taps, and `runtime` feeds it images on the CPU or a GPU.
"""
