"""A next-word model whose output layer shares its weights with the embedding, and text sampled from it."""

import rushlight
import rushlight.nn.functional as F
from rushlight import nn

TEXT = """a rush is peeled and dried then drawn through warm fat and left to set
it burns for half an hour in an iron clip and gives a small clear light"""
CONTEXT = 3
words = sorted(set(TEXT.split()))
tokens = rushlight.tensor([words.index(word) for word in TEXT.split()], dtype=rushlight.long)
contexts, targets = tokens.unfold(0, CONTEXT, 1)[:-1], tokens[CONTEXT:]


class NextWord(nn.Module):
    def __init__(self, vocabulary, width=16):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.mix = nn.Linear(CONTEXT * width, width)
        self.decoder = nn.Linear(width, vocabulary, bias=False)
        self.decoder.weight = self.embedding.weight
        self.embedding.weight.data.uniform_(-0.1, 0.1)

    def forward(self, context):
        return self.decoder(rushlight.tanh(self.mix(self.embedding(context).view(context.size(0), -1))))


rushlight.manual_seed(0)
model = NextWord(len(words))
optimizer = rushlight.optim.RMSprop(model.parameters(), lr=0.01)

for step in range(300):
    loss = F.cross_entropy(model(contexts), targets)
    model.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step:3d}  perplexity {loss.exp().item():.2f}")

written = tokens[None, :CONTEXT]
with rushlight.no_grad():
    for _ in range(10):
        logits = model(written[:, -CONTEXT:]) / 0.5
        logits[logits < rushlight.topk(logits, 3).values[:, [-1]]] = -float("inf")
        written = rushlight.cat((written, rushlight.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
sample = " ".join(words[token] for token in written[0])
print(sample)
