"""Refusing a problem that is too large, before anything of its size is allocated."""

from bayesdml.models.model import Model

_MOST_NUMBERS = 2**27  # 1 GB of float64


def check_dims(what: str, n_dims: int, limit: int, other: str = "inference='svi' or 'laplace'") -> None:
    if n_dims > limit:
        raise ValueError(
            f"{what} is limited to {limit} working dimensions, but there are {n_dims}. "
            f"Set max_dims={limit} or lower, or use {other}."
        )


def check_draws(n_draws: int, model: Model, n_dims: int) -> None:
    remedy = "Lower num_samples or max_dims, or use inference='map'"
    check_memory("The draws", n_draws * model.prior.draw_size(n_dims), remedy)


def check_memory(what: str, n_numbers: int, remedy: str) -> None:
    if n_numbers > _MOST_NUMBERS:
        raise ValueError(
            f"{what} would take {n_numbers / 2**27:.1f} GB, over the limit of {_MOST_NUMBERS / 2**27:g} GB. "
            f"{remedy}."
        )
