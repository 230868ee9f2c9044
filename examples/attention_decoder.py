"""Spelling words backwards with a packed encoder and an attention decoder, stepped by hand as PyTorch users do."""

import rushlight
import rushlight.nn.functional as F
from rushlight import nn
from rushlight.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

WORDS = ["rush", "tallow", "wick", "clip", "light", "fat", "ember", "peel"]
PAD, START, END = 0, 1, 2
symbols = ["<pad>", "<start>", "<end>", *sorted(set("".join(WORDS)))]


def encode(words):
    rows = [rushlight.tensor([*map(symbols.index, word), END]) for word in words]
    return pad_sequence(rows, batch_first=True, padding_value=PAD), [len(row) for row in rows]


class Speller(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.embedding = nn.Embedding(len(symbols), width, padding_idx=PAD)
        self.encoder = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.key, self.query, self.score = nn.Linear(2 * width, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.decoder = nn.GRU(3 * width, width, batch_first=True)
        self.out = nn.Linear(width, len(symbols))

    def read(self, source, lengths):
        self.encoder.flatten_parameters()
        packed = pack_padded_sequence(self.embedding(source), lengths, batch_first=True, enforce_sorted=False)
        outputs, hidden = self.encoder(packed)
        return pad_packed_sequence(outputs, batch_first=True)[0], hidden.sum(0, keepdim=True)

    def step(self, token, hidden, memory, padding):
        scores = self.score(rushlight.tanh(self.key(memory) + self.query(hidden.permute(1, 0, 2)))).squeeze(2)
        weights = F.softmax(scores.masked_fill(padding, -float("inf")), dim=1).unsqueeze(1)
        joined = rushlight.cat((self.embedding(token), rushlight.bmm(weights, memory)), dim=2)
        output, hidden = self.decoder(joined, hidden)
        return self.out(output), hidden

    def forward(self, source, lengths, target):
        memory, hidden = self.read(source, lengths)
        token, outputs = rushlight.empty(source.size(0), 1, dtype=rushlight.long).fill_(START), []
        for position in range(target.size(1)):
            logits, hidden = self.step(token, hidden, memory, source == PAD)
            outputs.append(logits)
            token = target[:, position].unsqueeze(1)
        return rushlight.cat(outputs, dim=1)


def train_step(model, optimizer):
    target = encode([word[::-1] for word in WORDS])[0]
    optimizer.zero_grad()
    loss = F.cross_entropy(model(*encode(WORDS), target).view(-1, len(symbols)), target.view(-1), ignore_index=PAD)
    loss.backward()
    optimizer.step()
    return loss.item()


@rushlight.no_grad()
def spell(model, word):
    source, lengths = encode([word])
    memory, hidden = model.read(source, lengths)
    token, letters = rushlight.tensor([[START]]), []
    for _ in range(10):
        logits, hidden = model.step(token, hidden, memory, source == PAD)
        token = logits.topk(1)[1].squeeze(-1).detach()
        if token.item() == END:
            break
        letters.append(symbols[token.item()])
    return "".join(letters)


if __name__ == "__main__":
    rushlight.manual_seed(0)
    model = Speller()
    optimizer = rushlight.optim.Adam(model.parameters(), lr=0.02)
    for step in range(60):
        loss = train_step(model, optimizer)
        if step % 20 == 19:
            print(f"step {step + 1}  loss {loss:.3f}")
    spelt = {word: spell(model, word) for word in WORDS}
    print(spelt)
