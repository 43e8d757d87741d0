"""These are a user's model functions."""

from torch import nn


class Small(nn.Module):
    def __init__(self, channels, classes):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 4, 3)
        self.head = nn.Linear(4 * 2 * 2, classes)
        self.never_used = nn.Linear(2, 2)

    def forward(self, images):
        maps = nn.functional.adaptive_avg_pool2d(self.convolution(images).tanh(), 2)
        return self.head(maps.view(len(maps), -1))  # This fails with channels last.


def small(input_shape, classes):
    return Small(input_shape[0], classes)


def with_dropout(input_shape, classes):
    layers = [nn.Conv2d(input_shape[0], 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(4 * (input_shape[1] - 2) ** 2, classes))


def for_grey():
    return Small(1, 10)


def without_a_head():
    return nn.Conv2d(3, 4, 3)


def lazy():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(10))


def forgets_to_return():
    Small(3, 10)


def of_keras():
    import keras

    return keras.Sequential([keras.layers.Dense(2)])


def with_pool(padding):
    layers = [nn.Conv2d(3, 4, 3), nn.AvgPool2d(3, 1, padding), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten())


def padded_pool():
    return with_pool(1)


def plain_pool():
    return with_pool(0)
