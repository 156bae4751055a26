"""The field's heads in PyTorch, with the departures that docs/heads.md lists and under relcache's names for weights."""

from .head import Baseline
from .motifs import CausalMotifs, Motifs
from .prototypes import PeNet, React
from .transformer import Transformer
from .vctree import VcTree

HEADS: dict[str, type[Baseline]] = {
    "motifs": Motifs,
    "causal_motifs": CausalMotifs,
    "transformer": Transformer,
    "vctree": VcTree,
    "penet": PeNet,
    "react": React,
}
