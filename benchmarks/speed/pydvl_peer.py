"""pyDVL's perturbation influence on our network. It runs in pyDVL's own environment, and imports nothing of ours."""

import json
import sys
import time
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from pydvl.influence import InfluenceMode
from pydvl.influence.torch import CgInfluence
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 8


def main(given_file: str, answer_file: str) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    given = {name: torch.from_numpy(array) for name, array in np.load(given_file).items()}
    layers = [part for shape in pairwise(given["sizes"].tolist()) for part in (nn.Linear(*shape), nn.SiLU())]
    network = nn.Sequential(*layers[:-1]).eval()
    nn.utils.vector_to_parameters(given["weights"], network.parameters())
    rows = DataLoader(TensorDataset(given["inputs"], given["labels"].float()[:, None]), BATCH)
    peer = CgInfluence(network, nn.functional.binary_cross_entropy_with_logits).fit(rows)

    def influence(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return peer.influences_from_factors(given["h"][None], inputs, labels, InfluenceMode.Perturbation)[0]

    influence(*next(iter(rows)))  # the first call imports a compiler
    start = time.process_time()
    values = torch.cat([influence(*batch) for batch in rows])
    answer = {"seconds": time.process_time() - start, "values": values.tolist(), "version": version("pydvl")}
    Path(answer_file).write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
