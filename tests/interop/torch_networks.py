"""Three families of networks in PyTorch, written with the habits of torchvision and timm."""

import math
from collections import OrderedDict
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn


class Bottleneck(nn.Module):
    def __init__(self, inplanes, planes, stride=1, downsample=None):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inplanes, planes, 1, bias=False), nn.BatchNorm2d(planes)
        self.conv2, self.bn2 = nn.Conv2d(planes, planes, 3, stride, 1, bias=False), nn.BatchNorm2d(planes)
        self.conv3, self.bn3 = nn.Conv2d(planes, 4 * planes, 1, bias=False), nn.BatchNorm2d(4 * planes)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = downsample

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(out)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2 = self._stage(8, 4, 1), self._stage(16, 8, 2)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(32, 10)

    def _stage(self, inplanes, planes, stride):
        downsample = nn.Sequential(nn.Conv2d(inplanes, 4 * planes, 1, stride, bias=False), nn.BatchNorm2d(4 * planes))
        return nn.Sequential(Bottleneck(inplanes, planes, stride, downsample), Bottleneck(4 * planes, planes))

    def _features(self, x):
        return self.layer2(self.layer1(self.maxpool(self.relu(self.bn1(self.conv1(x))))))

    def forward(self, x):
        return self.fc(torch.flatten(self.avgpool(self._features(x)), 1))


class ConvNormActivation(nn.Sequential):
    def __init__(self, inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.Hardswish):
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        activations = [activation(inplace=True)] if activation else []
        super().__init__(convolution, nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.01), *activations)
        self.out_channels = outputs


class Excitation(nn.Module):
    def __init__(self, channels, activation, gate):
        super().__init__()
        self.reduce, self.expand = nn.Conv2d(channels, channels // 4, 1), nn.Conv2d(channels // 4, channels, 1)
        self.activation, self.gate = activation(inplace=True), gate()

    def forward(self, x):
        return x * self.gate(self.expand(self.activation(self.reduce(x.mean((2, 3), keepdim=True)))))


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, kernel, stride, activation):
        super().__init__()
        wide, self.use_res_connect = 2 * inputs, stride == 1 and inputs == outputs
        self.block = nn.Sequential(
            ConvNormActivation(inputs, wide, activation=activation),
            ConvNormActivation(wide, wide, kernel, stride, wide, activation),
            Excitation(wide, nn.ReLU, nn.Hardsigmoid),
            ConvNormActivation(wide, outputs, activation=None),
        )

    def forward(self, input):
        result = self.block(input)
        if self.use_res_connect:
            result += input
        return result


class MobileNet(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        blocks = InvertedResidual(8, 8, 3, 1, nn.ReLU6), InvertedResidual(8, 16, 5, 2, nn.Hardswish)
        self.features = nn.Sequential(ConvNormActivation(3, 8, 3, 2), *blocks)
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(16, 10))

    def forward(self, x):
        x = F.adaptive_avg_pool2d(self.features(x), (1, 1))
        return self.classifier(x.reshape(x.shape[0], -1))


class SameConv2d(nn.Conv2d):
    """TensorFlow's padding, which depends on the input's size."""

    def forward(self, x):
        height, width = x.size()[-2:]
        down, across = (
            max((math.ceil(size / step) - 1) * step + span - size, 0)
            for size, step, span in zip((height, width), self.stride, self.weight.shape[-2:])
        )
        x = F.pad(x, [across // 2, across - across // 2, down // 2, down - down // 2])
        return F.conv2d(x, self.weight, self.bias, self.stride, (0, 0), self.dilation, self.groups)


class BatchNormAct2d(nn.BatchNorm2d):
    def __init__(self, channels, act=True):
        super().__init__(channels)
        self.act = nn.SiLU(inplace=True) if act else nn.Identity()

    def forward(self, x):
        torch._assert(x.ndim == 4, f"expected 4 dimensions, not {x.ndim}")
        if self.training and self.track_running_stats:
            self.num_batches_tracked.add_(1)
        statistics = self.running_mean, self.running_var
        return self.act(F.batch_norm(x, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps))


class DropPath(nn.Module):
    def __init__(self, drop_prob):
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x):
        if self.drop_prob == 0.0 or not self.training:
            return x
        keep = 1 - self.drop_prob
        return x * x.new_empty((x.shape[0],) + (1,) * (x.ndim - 1)).bernoulli_(keep).div_(keep)


class StochasticDepth(DropPath):
    def forward(self, x):
        if not self.training:
            return x
        noise = torch.empty([x.shape[0]] + [1] * (x.ndim - 1), dtype=x.dtype, device=x.device)
        return x * noise.bernoulli_(1 - self.drop_prob) / (1 - self.drop_prob)


class MBConv(nn.Module):
    def __init__(self, inputs, outputs, kernel, stride, drop):
        super().__init__()
        wide, convolution = 2 * inputs, partial(SameConv2d, bias=False)
        self.conv_pw, self.bn1 = convolution(inputs, wide, 1), BatchNormAct2d(wide)
        self.conv_dw, self.bn2 = convolution(wide, wide, kernel, stride, groups=wide), BatchNormAct2d(wide)
        self.se = Excitation(wide, nn.SiLU, nn.Sigmoid)
        self.conv_pwl, self.bn3 = convolution(wide, outputs, 1), BatchNormAct2d(outputs, act=False)
        self.has_skip, self.drop_path = stride == 1 and inputs == outputs, DropPath(drop)

    def forward(self, x):
        y = self.bn3(self.conv_pwl(self.se(self.bn2(self.conv_dw(self.bn1(self.conv_pw(x)))))))
        return self.drop_path(y) + x if self.has_skip else y


class EfficientNet(nn.Module):
    def __init__(self, drop_rate=0.0):
        super().__init__()
        self.conv_stem, self.bn1 = SameConv2d(3, 8, 3, 2, bias=False), BatchNormAct2d(8)
        self.blocks = nn.Sequential(OrderedDict(same=MBConv(8, 8, 3, 1, drop_rate), down=MBConv(8, 16, 5, 2, 0.0)))
        self.classifier, self.drop_rate = nn.Linear(16, 10), drop_rate

    def forward_head(self, x, pre_logits: bool = False):
        x = F.dropout(x.mean((2, 3)), p=self.drop_rate, training=self.training)
        return x if pre_logits else self.classifier(x)

    def forward(self, x):
        return self.forward_head(self.blocks(self.bn1(self.conv_stem(x))))
