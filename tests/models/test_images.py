import numpy as np
import pytest
import torch
from torch.nn import functional as F

import rushlight
from rushlight import models, nn
from tests.nn.twins import normal
from tests.support import assert_close, assert_same, pair, to_numpy

PUBLISHED = {
    "lenet5": 61_706,
    "alexnet": 61_100_840,
    "vgg11": 132_863_336,
    "vgg13": 133_047_848,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "vgg11_bn": 132_868_840,
    "vgg13_bn": 133_053_736,
    "vgg16_bn": 138_365_992,
    "vgg19_bn": 143_678_248,
    "resnet20": 269_722,
    "resnet32": 464_154,
    "resnet56": 853_018,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnext50_32x4d": 25_028_904,
    "se_resnet18": 11_778_592,
    "se_resnet50": 28_088_024,
    "mobilenet_v2": 3_504_872,
}


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("name", PUBLISHED)
def test_has_the_published_number_of_parameters(name):
    assert size(getattr(models, name)()) == PUBLISHED[name]


def test_variants_have_their_published_sizes():
    assert size(models.resnet20(plain=True)) == PUBLISHED["resnet20"]
    assert size(models.mobilenet_v2(width_mult=0.5)) == 1_968_680


@pytest.mark.parametrize("name", ["lenet5", "alexnet", "vgg11_bn", "resnet20", "se_resnet18", "mobilenet_v2"])
def test_takes_other_classes_channels_and_sizes(name):
    assert getattr(models, name)(num_classes=7, in_channels=2)(rushlight.zeros(2, 2, 70, 65)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("alexnet", {"features.10.weight": (256, 256, 3, 3), "classifier.1.weight": (4096, 9216)}),
        ("vgg16", {"features.28.weight": (512, 512, 3, 3), "classifier.6.bias": (1000,)}),
        ("vgg16_bn", {"features.41.running_var": (512,), "classifier.3.weight": (4096, 4096)}),
        ("resnet18", {"layer2.0.downsample.0.weight": (128, 64, 1, 1), "layer4.1.bn2.num_batches_tracked": ()}),
        ("resnext50_32x4d", {"layer1.0.conv2.weight": (128, 4, 3, 3), "layer1.0.downsample.1.bias": (256,)}),
        ("mobilenet_v2", {"features.1.conv.1.weight": (16, 32, 1, 1), "features.17.conv.1.0.weight": (960, 1, 3, 3)}),
    ],
)
def test_has_torchvisions_keys(name, shapes):
    state = getattr(models, name)().state_dict()
    assert {key: state[key].shape for key in shapes} == shapes


def in_pytorch(block):
    """The block's state, and a function that applies one of its convolutions and then a normalisation."""
    state = {key: torch.tensor(value) for key, value in to_numpy(dict(block.state_dict())).items()}

    def layer(x, conv, norm, stride=1, groups=1):
        weight = state[f"{conv}.weight"]
        y = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, 1, groups)
        return F.batch_norm(y, None, None, state[f"{norm}.weight"], state[f"{norm}.bias"], training=True)

    return state, layer


@pytest.mark.parametrize("shortcut", ["zeros", None])
def test_basic_block_follows_its_equations(shortcut):
    block, (ours, x) = models.BasicBlock(4, 8, 2, shortcut=shortcut), pair(normal(3, 4, 7, 6))
    _, layer = in_pytorch(block)
    branch = layer(layer(x, "conv1", "bn1", 2).relu(), "conv2", "bn2")
    assert_close(block(ours), (branch + F.pad(x[..., ::2, ::2], (0, 0, 0, 0, 2, 2)) * bool(shortcut)).relu())


def test_bottleneck_follows_its_equations():
    block, (ours, x) = models.Bottleneck(4, 16, 2, groups=2, se_reduction=4), pair(normal(3, 4, 7, 6))
    state, layer = in_pytorch(block)
    branch = layer(layer(layer(x, "conv1", "bn1").relu(), "conv2", "bn2", 2, 2).relu(), "conv3", "bn3")
    squeezed = F.conv2d(F.adaptive_avg_pool2d(branch, 1), state["se.fc1.weight"], state["se.fc1.bias"]).relu()
    gate = F.conv2d(squeezed, state["se.fc2.weight"], state["se.fc2.bias"]).sigmoid()
    assert_close(block(ours), (branch * gate + layer(x, "downsample.0", "downsample.1", 2)).relu())


def test_inverted_residual_follows_its_equations():
    block, (ours, x) = models.InvertedResidual(4, 4, expansion=2), pair(normal(3, 4, 7, 6))
    _, layer = in_pytorch(block)
    wide = F.relu6(layer(F.relu6(layer(x, "conv.0.0", "conv.0.1")), "conv.1.0", "conv.1.1", groups=8))
    assert_close(block(ours), x + layer(wide, "conv.2", "conv.3"))


def test_starts_with_he_variance():
    for layer in models.lenet5().features[3], models.resnet20().layer3[1].conv1:
        weight = layer.weight.detach().numpy()
        assert weight.var() == pytest.approx(2 / weight[0].size, rel=0.1)


def test_zero_initialised_blocks_start_as_the_identity():
    x = rushlight.tensor(abs(normal(2, 16, 5, 5)))
    assert_same(models.resnet20(zero_init_residual=True).layer1(x), x)


def test_a_small_resnet_learns():
    model, x, y = models.cifar_resnet(8, 2, 1), rushlight.tensor(normal(8, 1, 8, 8)), rushlight.arange(8) % 2
    optimizer, losses = rushlight.optim.SGD(model.parameters(), lr=0.1, momentum=0.5), []
    for _ in range(15):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.1 * np.log(2) < losses[0]


def test_errors():
    with pytest.raises(ValueError, match="21"):
        models.cifar_resnet(21)
    with pytest.raises(ValueError, match="plain"):
        models.resnet20(plain=True, zero_init_residual=True)
    with pytest.raises(ValueError, match="'none'"):
        models.BasicBlock(4, 4, shortcut="none")
