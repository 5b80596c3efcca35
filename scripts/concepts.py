"""What GAttNet's second level and similarity loss do when a bag needs two kinds of instance.

    python scripts/concepts.py

A bag is 20 instances of noise. A positive one holds one of kind A and one of kind B; a negative one
holds two of A or two of B, so that counting does not help. Overlap is the mean, over pairs of
concepts, of the attention that their maps share.
"""

import numpy as np
import torch

from wsimil.models import NETWORKS, explain

SEEDS, STEPS, WIDTH = 5, 600, 16
TRIED = {
    "AttNet": ("attnet", {}),
    "GAttNet, N = 1": ("gattnet", {"concepts": 1}),
    "GAttNet, N = 4, λ = 0": ("gattnet", {"similarity": 0}),
    "GAttNet, N = 4, λ = 0.1": ("gattnet", {}),
    "GAttNet, N = 4, λ = 1": ("gattnet", {"similarity": 1}),
    "GAttNet, N = 4, λ = 0.1, no φ": ("gattnet", {"phi": False}),
}


def bags(count):
    x, y, first = (
        torch.randn(count, 20, WIDTH),
        torch.randint(2, [count]),
        torch.randint(2, [count]),
    )
    x[:, :2] += 5 * torch.eye(WIDTH)[torch.stack([first, first ^ y], 1)]
    return x, y


def trial(name, options, seed):
    torch.manual_seed(seed)
    (x, y), (test, truth) = bags(2000), bags(1000)
    network = NETWORKS[name](WIDTH, widths=(32, 16), dropout=0, **options)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-2, weight_decay=0.1)
    for batch in torch.randint(len(x), (STEPS, 64)):
        optimiser.zero_grad()
        network.loss(x[batch], y[batch]).mean().backward()
        optimiser.step()
    accuracy = (network.eval()(test).argmax(1) == truth).float().mean().item()
    maps = [explain(network, bag).concepts for bag in test[truth == 1][:100]]
    if maps[0] is None or maps[0].shape[1] == 1:
        return accuracy, np.nan
    one, other = torch.triu_indices(4, 4, 1)
    return accuracy, np.mean([m[:, one].minimum(m[:, other]).sum(0).mean() for m in maps])


torch.set_num_threads(1)
for title, (name, options) in TRIED.items():
    found = np.array([trial(name, options, seed) for seed in range(SEEDS)])
    (accuracy, overlap), sd = found.mean(0), found.std(0)
    print(f"{title}: accuracy {accuracy:.3f} ± {sd[0]:.3f}, overlap {overlap:.2f} ± {sd[1]:.2f}")
