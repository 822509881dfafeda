"""Train the sample model on Fashion-MNIST and write model.onnx, data/images.npz and labels.npy."""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

SEED = 0
EPOCHS = 6
BATCH_SIZE = 128
CLASSES = 10
SAMPLE_COUNT = 400


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3)
        self.skip = nn.Identity() if (inputs, stride) == (outputs, 1) else convolution(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.skip(x))


class FashionNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16, 3)
        self.pool = nn.MaxPool2d(2)
        self.block1 = ResidualBlock(16, 16, 1)
        self.block2 = ResidualBlock(16, 32, 2)
        self.block3 = ResidualBlock(32, 64, 2)
        self.average = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(64, CLASSES)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.pool(torch.relu(self.stem(image)))
        x = self.block3(self.block2(self.block1(x)))
        return self.classifier(self.average(x).flatten(1))


def read_idx(path: Path) -> np.ndarray:
    raw = gzip.decompress(path.read_bytes())
    rank = raw[3]
    shape = np.frombuffer(raw, ">u4", count=rank, offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * rank).reshape(shape)


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(folder / f"{split}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{split}-labels-idx1-ubyte.gz")
    return images[:, None].astype(np.float32) / 255, labels.astype(np.int64)


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = FashionNet()
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    steps = len(images) // BATCH_SIZE
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.15, total_steps=EPOCHS * steps)
    for epoch in range(EPOCHS):
        total_loss = 0.0
        for batch in torch.randperm(len(images)).split(BATCH_SIZE)[:steps]:
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total_loss += loss.item()
        print(f"epoch {epoch + 1}/{EPOCHS}: loss {total_loss / steps:.4f}", flush=True)
    return model.eval()


def export(model: nn.Module, path: Path) -> None:
    # Without constant folding the exporter keeps BatchNormalization, which leaves mpconvert something to fold.
    torch.onnx.export(
        model,
        (torch.zeros(1, 1, 28, 28),),
        path,
        dynamo=False,
        opset_version=17,
        do_constant_folding=False,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="folder with Fashion-MNIST's four .gz files")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="default: this script's folder")
    arguments = parser.parse_args()

    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # The order of summation, and so the weights, would vary with the number of threads.
    model = train(*map(torch.from_numpy, read_split(arguments.dataset, "train")))

    images, labels = read_split(arguments.dataset, "t10k")
    (arguments.output / "data").mkdir(parents=True, exist_ok=True)
    export(model, arguments.output / "model.onnx")
    np.savez_compressed(arguments.output / "data" / "images.npz", image=images[:SAMPLE_COUNT])
    np.save(arguments.output / "labels.npy", labels[:SAMPLE_COUNT])

    session = onnxruntime.InferenceSession(arguments.output / "model.onnx")
    logits = np.concatenate([session.run(None, {"image": batch})[0] for batch in np.array_split(images, 100)])
    correct = logits.argmax(axis=1) == labels
    print(f"test accuracy {correct.mean():.2%}; on the {SAMPLE_COUNT} samples {correct[:SAMPLE_COUNT].mean():.2%}")


if __name__ == "__main__":
    main()
