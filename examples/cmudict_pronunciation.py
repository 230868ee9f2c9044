"""Pronouncing English words with an encoder and a decoder, with or without attention.

    python cmudict_pronunciation.py FOLDER [--no-attention]

The folder holds CMUdict's train.tsv, val.tsv and test.tsv: a header, then a word, a tab and its phones on each line.
A word is right if its output equals any of its pronunciations. The epoch is chosen on the validation words, and the
test words are scored once.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import rushlight
import rushlight.nn.functional as F
from rushlight import models, nn, optim
from rushlight.data import DataLoader, LengthBatchSampler

END, IGNORED, DROPOUT = 0, -100, 0.25
WORD_LENGTHS = {"1-5": (1, 5), "6-7": (6, 7), "8-9": (8, 9), "10-11": (10, 11), "12+": (12, 999), "all": (1, 999)}


def read(folder):
    """For each split, pairs of a word's letters and its phones, as numbers; and how many symbols there are of each."""
    letters, phones = defaultdict(lambda: len(letters)), defaultdict(lambda: len(phones) + 1)
    splits = []
    for name in "train", "val", "test":
        rows = [line.split("\t") for line in Path(folder, f"{name}.tsv").read_text("utf-8").splitlines()[1:]]
        splits.append(
            [(tuple(letters[c] for c in word), [*(phones[p] for p in said.split()), END]) for word, said in rows]
        )
    return splits, len(letters), len(phones) + 1


def padded(sequences, padding=0):
    """To an even length, which halves the number of shapes to compile."""
    lengths = [len(each) for each in sequences]
    width = max(lengths) + max(lengths) % 2
    rows = np.array([[*each, *[padding] * (width - len(each))] for each in sequences])
    return rushlight.from_numpy(rows), rushlight.tensor(lengths)


def collate(pairs):
    words, phones = zip(*pairs)
    (source, source_lengths), (target, target_lengths) = padded(words), padded(phones, IGNORED)
    return source, target, source_lengths, target_lengths, target


def word_errors(model, pairs, beam_width):
    """Each distinct word's length, and whether it came out wrong."""
    references = defaultdict(list)
    for word, phones in pairs:
        references[word].append(phones)
    words, wrong = sorted(references, key=len), []
    for start in range(0, len(words), 256):
        batch = words[start : start + 256]
        found = model.decode(*padded(batch), max_length=2 * len(batch[-1]) + 8, beam_width=beam_width)
        for word, tokens, length in zip(batch, found.tokens.tolist(), found.lengths.tolist()):
            wrong.append(tokens[:length] not in references[word])
    return np.array([len(word) for word in words]), np.array(wrong)


def smoothed_loss(logits, target):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), label_smoothing=0.1)


def main(folder, attention, epochs, width):
    rushlight.manual_seed(0)
    (train, val, test), letters, phones = read(folder)
    encoder = nn.LSTM(96, width // 2, num_layers=3, dropout=DROPOUT, bidirectional=True)
    model = models.Seq2Seq(encoder, letters, phones, attention=attention, end=END, dropout=DROPOUT)
    sampler = LengthBatchSampler([(len(said) + 1) // 2 * 100 + len(word) for word, said in train], batch_size=128)
    optimizer = optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.1)
    cycle = optim.lr_scheduler.OneCycleLR(
        optimizer,
        0.003,
        total_steps=epochs * len(sampler),
        pct_start=0.05,
        anneal_strategy="linear",
        cycle_momentum=False,
    )

    def validate(run, record):
        record["val_word_error"] = word_errors(model, val, beam_width=1)[1].mean().item()

    batches = DataLoader(train, batch_sampler=sampler, collate_fn=collate)
    choice = {"callbacks": [validate], "monitor": "val_word_error", "mode": "min", "keep_best": True}
    rushlight.fit(model, smoothed_loss, batches, None, optimizer, epochs=epochs, scheduler=cycle, clip_norm=1, **choice)
    lengths, wrong = word_errors(model, test, beam_width=4)
    print(f"attention: {attention}\nletters   words  word error")
    for name, (shortest, longest) in WORD_LENGTHS.items():
        if (chosen := wrong[(shortest <= lengths) & (lengths <= longest)]).size:
            print(f"{name:7} {chosen.size:7,} {chosen.mean():11.2%}")
    return wrong.mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--no-attention", action="store_true")
    parser.add_argument("--epochs", type=int, default=24)
    parser.add_argument("--width", type=int, default=320, help="of the decoder, and of the encoder's two directions")
    options, began = parser.parse_args(), time.perf_counter()
    error = main(options.folder, None if options.no_attention else "general", options.epochs, options.width)
    print(f"wall time {time.perf_counter() - began:.0f} s, processor time {time.process_time():.0f} s")
