"""Converted from ONNX by unonnx."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(30522, 384)
        self.token_type_embeddings = nn.Embedding(2, 384)
        self.position_ids = nn.Buffer(torch.zeros(1, 512, dtype=torch.int64))
        self.position_embeddings = nn.Embedding(512, 384)
        self.LayerNorm = nn.LayerNorm(384, eps=1e-12)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        sequence = input_ids.shape[1]
        input_ids = torch.where(input_ids < 0, input_ids + 30522, input_ids)
        token_type_ids = torch.where(token_type_ids < 0, token_type_ids + 2, token_type_ids)
        x = self.word_embeddings(input_ids) + self.token_type_embeddings(token_type_ids)
        x = x + self.position_embeddings(self.position_ids[:, :sequence])
        return self.LayerNorm(x)


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(384, 384)
        self.key = nn.Linear(384, 384)
        self.value = nn.Linear(384, 384)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        batch, sequence, _ = x.shape
        mask_batch = mask.shape[0]
        query = self.query(x).reshape(batch, sequence, 12, 32).transpose(1, 2)
        query = query.expand(mask_batch if batch == 1 else batch, -1, -1, -1)
        key = self.key(x).reshape(batch, sequence, 12, 32).transpose(1, 2)
        value = self.value(x).reshape(batch, sequence, 12, 32).transpose(1, 2)
        x = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return x.transpose(1, 2).flatten(2)


class Output(nn.Module):
    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.dense = nn.Linear(in_features, 384)
        self.LayerNorm = nn.LayerNorm(384, eps=1e-12)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(x) + residual)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.self = SelfAttention()
        self.output = Output(384)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.output(self.self(x, mask), x)


class Intermediate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear(384, 1536)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(self.dense(x))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.intermediate = Intermediate()
        self.output = Output(1536)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.attention(x, mask)
        return self.output(self.intermediate(x), x)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.ModuleList(Layer() for _ in range(6))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layer:
            x = layer(x, mask)
        return x


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = Embeddings()
        self.encoder = Encoder()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        """Run the model.

        Args:
            input_ids, attention_mask, token_type_ids: int64 [batch_size, sequence_length]

        Returns:
            last_hidden_state: float32 [batch_size, sequence_length, 384]
        """
        dtype = next(self.parameters()).dtype
        mask = (1.0 - attention_mask[:, None, None].to(dtype)) * torch.finfo(dtype).min
        return self.encoder(self.embeddings(input_ids, token_type_ids), mask)


def load(
    path: str | Path | None = None,
    device: str | torch.device = "cpu",
    dtype: torch.dtype | None = None,
) -> Model:
    """The model in eval mode, with the weights at `path` or else those beside this file."""
    with torch.device("meta"):
        model = Model()
    weights = load_file(path or Path(__file__).with_name("weights.safetensors"))
    # Copied, since they are mapped from a file that may be overwritten.
    weights = {key: tensor.to(device, copy=True) for key, tensor in weights.items()}
    model.load_state_dict(weights, assign=True)
    return model.to(device, dtype).eval()


def example_inputs() -> tuple[Tensor, ...]:
    """Made-up arguments for `forward`."""
    return (
        torch.randint(30522, (2, 8)),
        torch.ones(2, 8, dtype=torch.int64),
        torch.randint(2, (2, 8)),
    )


# What the ONNX file calls the arguments and results of `forward`.
INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")
OUTPUT_NAMES = ("last_hidden_state",)
