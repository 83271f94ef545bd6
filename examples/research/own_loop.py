"""A training loop of one's own: a trained generator learns on from DAMSM and re-description alone.

python own_loop.py builtin tuned.safetensors
"""

import sys

import torch

import mirrorlab

# Worded like the training captions, since no image can make the captioner expect other phrasing.
PROMPTS = [
    f"this flower has {colour} petals and a {centre} center"
    for colour in ("red", "white")
    for centre in ("yellow", "purple")
]


def tune(model: mirrorlab.Model, prompts: list[str], steps: int = 50, rate: float = 1e-4) -> list[float]:
    """Returns each step's loss. With no discriminator in the loop, many steps spoil the images."""
    optimiser = torch.optim.Adam(model.generator.requires_grad_().parameters(), rate)
    losses = []
    for step in range(steps):
        images = model.sample(prompts, seed=step)  # [B, 3, H, W], with a gradient
        loss = model.damsm_loss(images, prompts) + model.redescription_loss(images, prompts)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    model = mirrorlab.load(sys.argv[1])
    losses = tune(model, PROMPTS)
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")
    model.export(sys.argv[2])
