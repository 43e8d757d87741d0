"""Hold the sizes that a model has in both frameworks."""

# Each stage has its bottleneck's filters, its number of blocks and its first block's stride.
RESNET50_STAGES = {
    "conv2": (64, 3, 1),
    "conv3": (128, 4, 2),
    "conv4": (256, 6, 2),
    "conv5": (512, 3, 2),
}

# This is table 1 of Szegedy et al., in the order of `reduced_module`. Pooling precedes each stage.
GOOGLENET_STAGES = (
    {"3a": (64, 96, 128, 16, 32, 32), "3b": (128, 128, 192, 32, 96, 64)},
    {
        "4a": (192, 96, 208, 16, 48, 64),
        "4b": (160, 112, 224, 24, 64, 64),
        "4c": (128, 128, 256, 24, 64, 64),
        "4d": (112, 144, 288, 32, 64, 64),
        "4e": (256, 160, 320, 32, 128, 128),
    },
    {"5a": (256, 160, 320, 32, 128, 128), "5b": (384, 192, 384, 48, 128, 128)},
)

VGG_FILTERS = (64, 128, 256, 512, 512)
