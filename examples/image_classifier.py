"""Train a small convolutional network to tell rings, discs, crosses and bars apart, from a DataLoader."""

import rushlight
import rushlight.nn.functional as F
from rushlight import nn, optim
from rushlight.optim.lr_scheduler import StepLR
from rushlight.utils.data import DataLoader, TensorDataset, random_split


def draw_shapes(count, size=20):
    labels = rushlight.randint(0, 4, (count,))
    rows, columns = rushlight.meshgrid(rushlight.arange(size), rushlight.arange(size), indexing="ij")
    centres = size / 2 + rushlight.empty(2, count, 1, 1).uniform_(-3, 3)
    down, across = (rows - centres[0]).abs(), (columns - centres[1]).abs()
    radius = rushlight.sqrt(down**2 + across**2)
    shapes = [(radius - 5).abs() < 1, radius < 5, (rushlight.min(down, across) < 1) & (radius < 6), down < 2]
    images = rushlight.stack(shapes, dim=1)[rushlight.arange(count), labels].float()
    return TensorDataset((images + 0.3 * rushlight.randn_like(images)).unsqueeze(1), labels)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3)
        self.norm = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3)
        self.dropout = nn.Dropout(0.25)
        self.fc = nn.Linear(16 * 3 * 3, 4)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norm(self.conv1(x))), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return F.log_softmax(self.fc(self.dropout(rushlight.flatten(x, 1))), dim=1)


@rushlight.no_grad()
def evaluate(model, loader):
    model.eval()
    correct = 0
    for images, labels in loader:
        predicted = model(images).argmax(dim=1, keepdim=True)
        correct += predicted.eq(labels.view_as(predicted)).sum().item()
    return correct / len(loader.dataset)


rushlight.manual_seed(0)
train_set, test_set = random_split(draw_shapes(1000), [0.8, 0.2])
train_loader = DataLoader(train_set, batch_size=50, shuffle=True)
test_loader = DataLoader(test_set, batch_size=100)

model = Net()
optimizer = optim.Adam(model.parameters(), lr=0.01)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)

for epoch in range(3):
    model.train()
    for images, labels in train_loader:
        optimizer.zero_grad()
        loss = F.nll_loss(model(images), labels)
        loss.backward()
        optimizer.step()
    scheduler.step()
    accuracy = evaluate(model, test_loader)
    print(f"epoch {epoch}  loss {loss.item():.3f}  accuracy {accuracy:.1%}  lr {scheduler.get_last_lr()[0]:.4f}")
