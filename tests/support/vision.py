"""Vision networks with random weights, node for node as their usual exports have them."""

import numpy as np

from support.graph import Graph


def integers(*values):
    return np.array(values, np.int64)


class Network(Graph):
    """`shrink` divides the channels, and unless it is 1 every stage has a single block."""

    def __init__(self, dtype, shrink=1):
        super().__init__(dtype)
        self.shrink = shrink
        self.channels = {}

    def width(self, channels):
        return max(channels // self.shrink, 4)

    def repeats(self, count):
        return range(count if self.shrink == 1 else 1)

    def image(self, batch, height, width):
        x = self.input(self.random(batch, 3, height, width), ["batch", 3, "height", "width"], "x")
        self.channels[x] = 3
        return x

    def op(self, op_type, x, *others, channels=None, **attributes):
        y = self.node(op_type, x, *others, **attributes)
        self.channels[y] = channels or self.channels.get(x)
        return y

    def conv(self, x, channels, size=1, stride=1, dilation=1, group=1, gain=1.4):
        inputs = self.channels[x] // group
        weight = self.random(channels, inputs, size, size, scale=gain / (inputs * size**2) ** 0.5)
        return self.op(
            "Conv",
            x,
            weight,
            self.random(channels, scale=0.1),
            channels=channels,
            strides=[stride] * 2,
            dilations=[dilation] * 2,
            pads=[size // 2 * dilation] * 4,
            group=group,
        )

    def vectors(self, x, *means):
        return [mean + self.random(self.channels[x], scale=0.1) for mean in means]

    def batch_norm(self, x):
        return self.op("BatchNormalization", x, *self.vectors(x, 1, 0, 0, 1))

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def concat(self, *parts):
        return self.op("Concat", *parts, axis=1, channels=sum(map(self.channels.get, parts)))

    def halves(self, x):
        half = self.channels[x] // 2
        parts = self.node("Split", x, integers(half, half), axis=1, outputs=2)
        self.channels.update(dict.fromkeys(parts, half))
        return parts

    def enlarge(self, x, factor=2):
        scales = np.array([1, 1, factor, factor], np.float32)
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, None, scales, **attributes)

    def max_pool(self, x, size, stride, pad=0, **attributes):
        attributes.update(kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4)
        return self.op("MaxPool", x, **attributes)

    def classify(self, x):
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        weight = self.random(self.width(1000), self.channels[x], scale=self.channels[x] ** -0.5)
        return [self.node("Gemm", features, weight, self.random(len(weight)), transB=1)]


def resnet50(net, x):
    def unit(x, *arguments, **options):
        return net.batch_norm(net.conv(x, *arguments, **options))

    x = net.max_pool(net.op("Relu", unit(x, net.width(64), 7, 2)), 3, 2, 1)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = net.width(64 << stage)
        for block in net.repeats(blocks):
            stride = 2 if stage and not block else 1
            y = net.op("Relu", unit(net.op("Relu", unit(x, width)), width, 3, stride))
            y = unit(y, 4 * width, gain=0.4)
            x = net.op("Relu", net.op("Add", y, x if block else unit(x, 4 * width, 1, stride)))
    return net.classify(x)


def mobilenet(net, x):
    """Inverted residuals, with depthwise convolutions and squeeze-and-excitation."""
    x = net.op("HardSwish", net.conv(x, net.width(32), 3, 2))
    for channels, size, blocks in ((24, 3, 2), (40, 5, 2), (80, 3, 3), (192, 5, 3)):
        for block in net.repeats(blocks):
            wide = 6 * net.channels[x]
            y = net.op("Clip", net.conv(x, wide), net.dtype(0), net.dtype(6))
            y = net.silu(net.conv(y, wide, size, 1 if block else 2, group=wide))
            gate = net.op("Relu", net.conv(net.op("GlobalAveragePool", y), wide // 6))
            y = net.op("Mul", y, net.op("HardSigmoid", net.conv(gate, wide)))
            y = net.conv(y, net.width(channels))
            x = net.op("Add", x, y) if block else y
    return net.classify(x)


def yolo(net, x):
    """YOLOv8's small body, and a head that keeps its best scores as later versions do."""
    bins, classes = 16, net.width(80)

    def unit(x, *arguments):
        return net.silu(net.conv(x, *arguments))

    def stage(x, channels, blocks, has_shortcut):
        parts = net.halves(unit(x, net.width(channels)))
        for _ in net.repeats(blocks):
            y = unit(unit(parts[-1], net.channels[parts[0]], 3), net.channels[parts[0]], 3)
            parts.append(net.op("Add", parts[-1], y) if has_shortcut else y)
        return unit(net.concat(*parts), net.width(channels))

    levels = [unit(x, net.width(32), 3, 2)]
    for channels, blocks in ((64, 1), (128, 2), (256, 2), (512, 1)):
        levels.append(stage(unit(levels[-1], net.width(channels), 3, 2), channels, blocks, True))
    pyramid = [unit(levels[4], net.width(256))]
    for _ in range(3):
        pyramid.append(net.max_pool(pyramid[-1], 5, 1, 2))
    top = unit(net.concat(*pyramid), net.width(512))
    middle = stage(net.concat(net.enlarge(top), levels[3]), 256, 1, False)
    heads = [stage(net.concat(net.enlarge(middle), levels[2]), 128, 1, False)]
    for skip, channels in ((middle, 256), (top, 512)):
        down = unit(heads[-1], net.channels[heads[-1]], 3, 2)
        heads.append(stage(net.concat(down, skip), channels, 1, False))

    rows = []
    for head in heads:
        branches = (net.conv(unit(head, net.width(64), 3), size) for size in (4 * bins, classes))
        rows.append(net.node("Reshape", net.concat(*branches), integers(0, 0, -1)))
    rows = net.node("Concat", *rows, axis=2)
    sides, scores = net.node("Split", rows, integers(4 * bins, classes), axis=1, outputs=2)
    sides = net.node("Reshape", sides, integers(0, 4, bins, -1))
    sides = net.node("Softmax", net.node("Transpose", sides, perm=[0, 2, 1, 3]), axis=1)
    sides = net.node("Conv", sides, np.arange(bins, dtype=net.dtype).reshape(1, bins, 1, 1))
    scores = net.node("Sigmoid", scores)
    best = net.node("ReduceMax", scores, integers(1), keepdims=0)
    # Rounding reorders near ties, so only the values can be compared.
    best, _ = net.node("TopK", best, integers(net.width(300) // net.shrink), outputs=2)
    return [net.node("Reshape", sides, integers(0, 4, -1)), scores, best]


def esrgan(net, x):
    """Residual dense blocks and nearest enlargement, then the compact variant's pixel shuffle."""
    width, fifth = net.width(64), net.dtype(0.2)

    def unit(x, channels):
        return net.op("LeakyRelu", net.conv(x, channels, 3), alpha=0.2)

    def add_a_fifth(x, y):
        return net.op("Add", net.op("Mul", y, fifth), x)

    y = first = net.conv(x, width, 3)
    for _ in net.repeats(6):
        start = y
        for _ in net.repeats(3):
            parts = [y, unit(y, width // 2)]
            for _ in range(3):
                parts.append(unit(net.concat(*parts), width // 2))
            y = add_a_fifth(y, net.conv(net.concat(*parts), width, 3))
        y = add_a_fifth(start, y)
    y = unit(net.enlarge(net.op("Add", first, net.conv(y, width, 3))), width)
    y = net.op("PRelu", net.conv(y, width, 3), net.random(width, 1, 1, scale=0.2))
    y = net.node("DepthToSpace", net.conv(y, 12, 3), blocksize=2, mode="CRD")
    return [net.node("Add", y, net.enlarge(x, 4))]


def unet(net, x):
    """Its levels take turns at each way to normalise and to enlarge. Any size of image will do."""

    def normalise(x, level):
        if level % 3 == 0:
            return net.op("Relu", net.batch_norm(x))
        if level % 3 == 1:
            return net.op("LeakyRelu", net.op("InstanceNormalization", x, *net.vectors(x, 1, 0)))
        return net.silu(net.op("GroupNormalization", x, *net.vectors(x, 1, 0), num_groups=4))

    def block(x, level):
        for dilation in (1, 1 + level):
            x = normalise(net.conv(x, net.width(32 << level), 3, dilation=dilation), level)
        return x

    def resize_like(x, other):
        kept = net.node("Slice", net.node("Shape", x), integers(0), integers(2))
        sizes = net.node("Concat", kept, net.node("Shape", other, start=2), axis=0)
        return net.op("Resize", x, None, None, sizes, mode="linear")

    skips = [block(x, 0)]
    for level in range(1, 5):
        skips.append(block(net.max_pool(skips[-1], 2, 2, ceil_mode=1), level))
    x = skips.pop()
    for level, skip in reversed(list(enumerate(skips))):
        if level % 2:
            shape = (net.channels[x], net.channels[skip], 2, 2)
            weight = net.random(*shape, scale=shape[0] ** -0.5)
            x = net.op("ConvTranspose", x, weight, strides=[2, 2], channels=shape[1])
        x = block(net.concat(skip, resize_like(x, skip)), level)
    return [net.op("Sigmoid", net.conv(x, 1))]


# The function, and the side of a usual input.
ARCHITECTURES = {
    "resnet50": (resnet50, 224),
    "mobilenet": (mobilenet, 224),
    "yolo": (yolo, 640),
    "esrgan": (esrgan, 96),
    "unet": (unet, 300),
}


def build(name, dtype, shrink=1):
    """The network, and its model, whose input `x` has any batch and size."""
    net = Network(dtype, shrink)
    return net, net.model(*ARCHITECTURES[name][0](net, net.image(1, 1, 1)))
