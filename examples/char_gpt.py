"""Train a small character-level GPT on a text file, and let it write.

python examples/char_gpt.py book.txt --steps 2000 --prompt "Once upon"
"""

import argparse
import unicodedata
from pathlib import Path

import tensorlite as torch
from tensorlite import Tensor, nn
from tensorlite.nn import functional as F

CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 64, 128, 4, 3, 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.symbol, self.place = nn.Embedding(symbols, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, symbols))

    def forward(self, ids: Tensor) -> Tensor:
        return self.blocks(self.symbol(ids) + self.place.weight[: ids.size(1)])


def train(model: GPT, data: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(1, steps + 1):
        windows = data[torch.randint(len(data) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT + 1)]
        loss = F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0 or step in (1, steps):
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


@torch.no_grad()
def continued(model: GPT, ids: list[int], length: int) -> list[int]:
    for _ in range(length):
        logits = model(torch.tensor([ids[-CONTEXT:]]))[0, -1]
        ids = [*ids, int(torch.multinomial(logits.softmax(0), 1))]
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the text to learn from")
    parser.add_argument("--encoding", default="utf-8", help="that of the file (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--prompt", help="the text to continue (default: the file's first character)")
    parser.add_argument("--length", type=int, default=300, help="how many characters to write")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    try:
        text = args.file.read_text(args.encoding).removeprefix("\ufeff")  # editors may start with a byte order mark
    except UnicodeError:
        parser.error(f"{args.file} is not {args.encoding} text. Name its encoding, as in --encoding utf-16 or cp1252")
    except (OSError, LookupError) as error:
        parser.error(str(error))
    if "\0" in text:
        parser.error(f"{args.file} has NUL characters, so it is not {args.encoding} text. Try --encoding utf-16-le")
    if len(text) <= CONTEXT:
        parser.error(f"{args.file} has {len(text)} characters, and training needs more than {CONTEXT}")
    text = unicodedata.normalize("NFC", text)  # a letter and its accent are one character
    alphabet, prompt = sorted(set(text)), unicodedata.normalize("NFC", args.prompt or text[0])
    if unknown := set(prompt) - set(alphabet):
        parser.error(f"the prompt has characters that {args.file} lacks: {''.join(sorted(unknown))!r}")
    number = {character: at for at, character in enumerate(alphabet)}

    torch.manual_seed(args.seed)
    model = GPT(len(alphabet))
    train(model, torch.tensor([number[character] for character in text]), args.steps)
    ids = continued(model.eval(), [number[character] for character in prompt], args.length)
    print("".join(alphabet[at] for at in ids))


if __name__ == "__main__":
    main()
