"""Pretrain a network, save it, then load it for a related task with its body frozen under a new head."""

import copy
import tempfile
from collections import OrderedDict
from pathlib import Path

import rushlight
from rushlight import nn, optim


def build(classes):
    body = nn.Sequential(nn.Linear(2, 32), nn.GELU(), nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())
    return nn.Sequential(OrderedDict(body=body, head=nn.Linear(32, classes)))


def sectors(count, classes):
    """Points, each labelled by the sector of the circle that it lies in."""
    points = rushlight.randn(count, 2)
    turn = rushlight.atan2(points[:, 1], points[:, 0]) / (2 * rushlight.pi) % 1
    return points, (turn * classes).long().clamp(max=classes - 1)


def train(model, optimizer, classes, steps):
    """Train, keep the weights that did best on held-out points, and return their accuracy."""
    criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    held_out, answers = sectors(500, classes)
    best_accuracy, best_weights = 0.0, None
    for step in range(1, steps + 1):
        points, labels = sectors(64, classes)
        optimizer.zero_grad(set_to_none=True)
        criterion(model(points), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        scheduler.step()
        if step % 50 == 0:
            with rushlight.set_grad_enabled(False):
                _, predicted = rushlight.max(model(held_out), 1)
            accuracy = rushlight.sum(predicted == answers.data).double() / len(answers)
            if accuracy > best_accuracy:
                best_accuracy, best_weights = accuracy, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_weights)
    return float(best_accuracy)


rushlight.manual_seed(0)
pretrained = build(8)
print(f"pretraining: {train(pretrained, optim.AdamW(pretrained.parameters(), lr=0.01), 8, 200):.1%}")

model = build(8)
with tempfile.TemporaryDirectory() as folder:
    rushlight.save(pretrained.state_dict(), Path(folder) / "pretrained.pt")
    model.load_state_dict(rushlight.load(Path(folder) / "pretrained.pt", map_location="cpu", weights_only=True))

for parameter in model.parameters():
    parameter.requires_grad = False
model.head = nn.Linear(model.head.in_features, 3)
trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
accuracy = train(model, optim.SGD(trainable, lr=0.1, momentum=0.9), 3, 150)
body_unchanged = all(map(rushlight.equal, model.body.parameters(), pretrained.body.parameters()))
print(f"fine-tuning {sum(p.numel() for p in trainable)} weights: {accuracy:.1%}; body unchanged: {body_unchanged}")
