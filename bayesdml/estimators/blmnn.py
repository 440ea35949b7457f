"""The BLMNN estimator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import pandas as pd
from numpy.typing import ArrayLike

from bayesdml._checks import check_choice, check_flag
from bayesdml._types import TableLike
from bayesdml.diagnostics.arviz_data import Request, to_arviz
from bayesdml.diagnostics.verdict import Verdict, diagnose
from bayesdml.estimators.label_results import LabelResults
from bayesdml.estimators.learning import BLMNNSettings, learning
from bayesdml.estimators.metric import aligned
from bayesdml.estimators.queries import PosteriorQueries
from bayesdml.inference.problem import Problem
from bayesdml.queries.relevance import relevance

if TYPE_CHECKING:
    from xarray import DataTree


class BLMNN(PosteriorQueries, LabelResults, BLMNNSettings):
    """Bayesian metric learning from labels that may be wrong, a measured outcome, matches, or judgements.

    Parameters
    ----------
    inference : str, options object or function
        "laplace", "map", "paper", "cavi", "svi", "nuts", "gibbs", "importance", an object from
        `bayesdml.inference`, or a function (problem, key) -> Posterior.
    label_noise : "auto", float or None
        "auto" learns how labels go wrong, a number in [0, 1) fixes the share that is wrong, and None trusts
        them. With judgements it is the lapse rate: the share of answers that are a coin toss.
    calibrate : bool
        True makes error bars describe how the metric varies between training sets, by refits that may wait
        until an error bar is first needed. False reports the backend's own spread. Judgements are
        independent, so their posterior is always used as it is.
    n_components : int or None
        The number of columns of `transform`. None keeps all working dimensions.
    max_dims : "auto", int or None
        Wider input is reduced to this many working dimensions. None keeps all. "auto" is 100, but keeps all
        under "angular" and "softmax", for matches alone, and for judgements where X is the identity.
    column_scaling : {"auto", "standard", "none"}
        "auto" learns how far to even out the columns' units, "standard" standardises them, and "none" leaves
        them as they are.
    n_targets, n_impostors : int
        How many of each row's classmates, and of its nearest rows of other classes, form its triplets.
    drop_satisfied : bool
        Leave out the triplets that Euclidean distance already satisfies, as the paper does.
    triplet_weight : "auto" or float
        "auto" shares a fixed weight among each row's triplets, and unusually long ones count less; a
        judgement counts as 1. A number is the weight of every triplet, which is 1 in the paper.
    prior_mean : "auto", "ones", float or (n_features, n_features)
        "auto" takes it from the classes' scatter, as far as that helps on held-out rows. A number is a
        multiple of the identity, in working units, where neighbours are at a squared distance of about 1.
        "ones" is the paper's matrix with 0.01 in every entry. A matrix is in the units of X, as
        `get_mahalanobis_matrix` returns it. This and `prior_variance` belong to the Gaussian prior.
    prior_variance : "auto" or float
        The prior variance of the matrix's diagonal entries. The others have half of it. "auto" is 0.1 under
        the hinge, and is otherwise learned.
    unlabeled : "auto", label or None
        The value in y that marks a row without a label. "auto" takes blanks, NaN, words such as N/A, and -1
        beside 0, 1, 2... None makes every value a class.
    warm_start : bool
        Start the next fit from the last metric, or from where its chains stopped. The features must be
        the same.
    progress : bool
        Show a bar for stages that take over two seconds, on a terminal or in a notebook.
    random_state : int, generator or None
        The same seed gives the same result. None draws one from NumPy's global state.
    kernel : "auto", None, "rbf", "cosine" or "angular"
        None is linear. "auto" is "angular" for dense rows of unit length with over 50 columns, unless a
        setting asks for another model or a slower backend, and is otherwise None.
        "rbf" learns a non-linear metric, on Gaussian kernel features whose width is chosen for you. "cosine"
        learns on rows scaled to unit length. "angular" learns the angle after the map, so `transform` gives
        rows of unit length; use it for pretrained embeddings. `encode` gives the features.
    column_types : dict or None
        How to read the columns of a frame, by name, where the automatic choice is wrong: "number", "amount",
        "category", "text", "date", "dmy", "mdy" or "ignore".
    prior : str, object or function
        "gaussian", "low_rank", "horseshoe", an object from `bayesdml.models`, or a NumPyro function from the
        number of working dimensions to the matrix. "auto" is Gaussian under the hinge, or if `prior_mean` or
        `prior_variance` is given. Under the softmax, and for two-way choices on over 100 columns, it stays
        near the prior mean by a learned spread. Otherwise it is of low rank. Outside the hinge, "gaussian"
        learns its scale unless `prior_variance` is given.
    likelihood : str, object or function
        "hinge", "logistic", "softmax", an object from `bayesdml.models`, or a NumPyro function from the
        squared distances (near, far) to the log likelihood of each comparison. "auto" is the softmax under
        "angular" and for matches alone, and for judgements the model of their kind. It is the hinge for
        labels, for `paper`, `cavi` and `gibbs`, and for a backend or guide function.
    target : {"auto", "classes", "continuous"}
        What y holds. "auto" reads fractions and ordered categories as continuous, and whole numbers as
        classes. A continuous target should follow its neighbours'; wild ones are set aside unless
        `label_noise` is None.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The linear map that `transform` applies.
    mean_ : (n_features,)
        What `transform` subtracts first. It is 0 in a model from a file of format 3 or older.
    backend_posterior_ : Posterior
        What the backend returned, over (D, D) working matrices, with its `report`.
    n_iter_ : int
        The backend's steps, or draws per chain.
    column_summary_ : DataFrame
        After a fit on a frame, how each column was read: its `type`, `missing` cells, number of `features`,
        and a `note`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> y[0] = 2
    >>> model = BLMNN().fit(X, y)
    >>> int(model.mislabel_proba_.argmax())
    0
    >>> lower, upper = model.predict_distance(X[:2], X[50:52]).interval(0.9)
    >>> bool((lower < upper).all())
    True
    """

    _KIND = "blmnn"

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        trusted: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        answers: TableLike | None = None,
        quadruplets: ArrayLike | None = None,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        odd_one_out: ArrayLike | None = None,
        rankings: ArrayLike | None = None,
        n_ranked: ArrayLike | None = None,
        pairs: ArrayLike | None = None,
        ratings: ArrayLike | None = None,
        people: ArrayLike | None = None,
    ) -> Self:
        """Learn from rows and one kind of evidence.

        Judgements name rows by position, or by the index of a pandas frame. Numbers that could be either are
        refused.

        Parameters
        ----------
        X : (n, n_features), dense or sparse
        y : (n,)
            Class labels, or numbers or ordered categories; see `target`.
        triplets : (t, 3)
            Row positions of (anchor, closer, farther).
        trusted : (n,) booleans
            A mask of the rows whose labels are verified.
        groups : (n,)
            Rows with the same value, such as a person or a photo, are not independent: they do not vouch for
            each other's labels, and stay on one side of every split. Copies of a row are found without it.
            It has no effect on judgements.
        answers : (n, n_annotators), array or frame
            Each annotator's labels, in place of y. NaN, None or `unlabeled` is no answer.
        quadruplets : (t, 4)
            Row positions (a, b, c, d), where a and b are more alike than c and d.
        similar, dissimilar : (s, 2) and (t, 2)
            Row positions of pairs. `similar` alone gives matches: each first row chooses the second among
            other rows.
        weights : (t,), or (s + t,) for pairs with the similar ones first
            How many times each judgement was given. Repeats and contradictions all count.
        covariates : dict or None
            Numbers (t,) that are known of each judgement, by name. A likelihood function takes them as
            keyword-only arguments, as in `likelihood(near, far, *, rt)`.
        odd_one_out : (t, 3)
            Row positions, with the odd item last.
        rankings : (t, 1 + m)
            Row positions of a reference and its m options, the chosen ones first, the most alike leading.
            Rankings may differ in length, as lists or with blanks at their ends.
        n_ranked : int, (t,) or None
            How many options of each ranking were chosen. None means that all are ranked.
        pairs, ratings : (t, 2) and (t,)
            Row positions, and how alike they are on any ordered scale; higher is more alike.
        people : (t,)
            Who gave each judgement. Each person then has their own lapse rate, acuity, weights on the shared
            dimensions, and use of a rating scale, all partially pooled.
        """
        arguments = dict(locals())
        del arguments["self"]
        with learning(self, self._checked_settings(), **arguments) as fit:
            self._adopt(fit)
        return self

    @property
    def problem_(self) -> Problem:
        """The rows, comparisons and model that the backend was given."""
        self._result().training_rows("problem_")
        return self._fit_.problem

    @property
    def feature_relevance_(self) -> pd.DataFrame:
        """Each column's share of what separates unlike rows from alike ones, with a central 90% interval.

        Its columns are `relevance`, `lower` and `upper`. The shares sum to 1. That of noise is near 0, and a
        column that serves to cancel another's noise may have a negative one.
        """
        found, index = relevance(self._result(), self._columns_), pd.Index(self._columns_.keys, name="column")
        return pd.DataFrame(found.T, index, ["relevance", "lower", "upper"], copy=True)

    def to_arviz(
        self,
        A: TableLike | None = None,
        B: TableLike | None = None,
        *,
        matrix: bool = False,
        pointwise: bool = True,
        spread: str = "reported",
    ) -> "DataTree":
        """Return the distribution over metrics, with its hyperparameters, as ArviZ data.

        The attributes of `posterior` say what it is, and why any group is absent. `prior` stands only beside
        a posterior that is its update.

        Parameters
        ----------
        A, B : (n, n_features) or None
            Add "distance", the squared distances from A[i] to B[i], with dimensions (chain, draw, pair).
        matrix : bool
            Add "matrix", the same draws (chain, draw, n_features, n_features) of the metric.
        pointwise : bool
            After a fit on judgements with a likelihood of answers, add `observed_data` and the predictive
            groups. Markov chains of the untempered posterior add `log_likelihood` and `log_prior` too, for
            `arviz.loo`, `arviz.compare` and `arviz.psense`. They take 9 bytes for each judgement and draw.
        spread : {"reported", "backend"}
            "reported" is what every query describes. "backend" is the backend's own posterior, uncalibrated
            and perhaps indefinite.
        """
        self._uncertain()
        if (A is None) != (B is None):
            raise ValueError("Give both A and B, the two ends of each distance, or neither.")
        tables = [] if A is None else self._read_tables(A=A, B=B)
        has_blanks = any(each.seen is not None for each in tables)
        incomplete = [self._embed(each) for each in tables] if has_blanks else None
        names = self._columns_.encoded_names if self._fit_.space.is_linear else None
        wanted = check_flag("matrix", matrix), check_flag("pointwise", pointwise)
        is_raw = check_choice("spread", spread, ("reported", "backend")) == "backend"
        return to_arviz(self._fit_, Request(aligned(tables), *wanted, is_raw, names, incomplete))

    def diagnose(self) -> Verdict:
        """Return a short verdict on the fit, with every warning that it gave and the remedy for each."""
        return diagnose(self._result().settled())
