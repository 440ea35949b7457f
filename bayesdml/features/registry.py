"""The names that select a kernel."""

from bayesdml.features.angular import Angular
from bayesdml.features.cosine import Cosine
from bayesdml.features.maps import Kernel
from bayesdml.features.rbf import RBF

KERNELS: dict[str, Kernel] = {"rbf": RBF(), "cosine": Cosine(), "angular": Angular()}
