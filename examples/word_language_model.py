"""A word language model as PyTorch users write it: tied weights, weight normalisation, and a state kept by hand."""

import rushlight
import rushlight.nn.functional as F
from rushlight import nn

TEXT = """a rush is peeled and dried then drawn through warm fat and left to set
it burns for half an hour in an iron clip and gives a small clear light"""
WINDOW, STREAMS = 8, 3
words = sorted(set(TEXT.split()))
corpus = rushlight.tensor([words.index(word) for word in TEXT.split() * 4])
data = corpus.narrow(0, 0, len(corpus) // STREAMS * STREAMS).view(STREAMS, -1).t().contiguous()


class WordModel(nn.Module):
    def __init__(self, vocabulary, width=24, layers=2, dropout=0.1):
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.encoder = nn.Embedding(vocabulary, width)
        self.rnn = nn.utils.weight_norm(nn.LSTM(width, width, layers, dropout=dropout), "weight_hh_l0")
        self.decoder = nn.Linear(width, vocabulary)
        self.decoder.weight = self.encoder.weight
        nn.init.uniform_(self.encoder.weight, -0.5, 0.5)

    def init_hidden(self, batch):
        weight = next(self.parameters())
        return tuple(weight.new_zeros(self.rnn.num_layers, batch, self.rnn.hidden_size) for _ in range(2))

    def forward(self, tokens, hidden):
        self.rnn.flatten_parameters()
        output, hidden = self.rnn(self.drop(self.encoder(tokens)), hidden)
        return F.log_softmax(self.decoder(self.drop(output)).view(-1, self.decoder.out_features), dim=1), hidden


def train_epoch(model, optimizer):
    model.train()
    hidden, total = model.init_hidden(STREAMS), 0.0
    for start in range(0, data.size(0) - 1, WINDOW):
        steps = min(WINDOW, data.size(0) - 1 - start)
        optimizer.zero_grad()
        output, hidden = model(data[start : start + steps], tuple(part.detach() for part in hidden))
        loss = F.nll_loss(output, data[start + 1 : start + 1 + steps].view(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        total += steps * loss.item()
    return total / (data.size(0) - 1)


def continue_text(model, prompt, count):
    model.eval()
    written, hidden = prompt.split(), model.init_hidden(1)
    tokens = rushlight.tensor([[words.index(word)] for word in written])
    with rushlight.no_grad():
        for _ in range(count):
            output, hidden = model(tokens, hidden)
            written.append(words[output[-1].argmax().item()])
            tokens = rushlight.tensor([[words.index(written[-1])]])
    return " ".join(written)


if __name__ == "__main__":
    rushlight.manual_seed(0)
    model = WordModel(len(words))
    optimizer = rushlight.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(40):
        loss = train_epoch(model, optimizer)
        if epoch % 10 == 9:
            print(f"epoch {epoch + 1}  loss {loss:.3f}")
    sample = continue_text(model, "a rush", 10)
    print(sample)
