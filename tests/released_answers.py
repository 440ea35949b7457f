"""What is asked of the models in fixtures, from format 2 on."""

from pathlib import Path

import numpy as np
import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures"
N_QUERIES = 4


def all_answers(model, queries, table):
    """Return, as plain lists, the answer to every query that this model or gallery can give."""
    Q = table if hasattr(model, "feature_names_in_") else queries
    R, metric = Q[::-1], getattr(model, "metric_", model)
    asked = {
        "encode": lambda: metric.encode(Q),
        "transform": lambda: metric.transform(Q),
        "pair_distance": lambda: metric.pair_distance(np.stack([queries, queries[::-1]], axis=1)),
        "all pairs": lambda: metric.predict_distance(Q, R, all_pairs=True).interval(),
        "prob_chosen": lambda: metric.prob_chosen(Q, R, Q[1:2]),
        "prob_same": lambda: metric.prob_same(Q, R, 0.5),
        "match_threshold": lambda: metric.match_threshold(0.1),
        "own gallery": lambda: metric.gallery(Q[1:]).identify(Q, stranger_rate=0.5),
        "prob_closer": lambda: metric.prob_closer(Q, R, Q[1:2]),
        "draws": lambda: metric.predict_distance(Q, R).sample(2, random_state=0),
        "predict": lambda: model.predict(Q),
        "predict_proba": lambda: model.predict_proba(Q),
        "mislabel_proba_": lambda: metric.mislabel_proba_,
        "noise_matrix_": lambda: metric.noise_matrix_,
        "identify": lambda: model.identify(Q, stranger_rate=0.5).drop(columns="label"),
        "kneighbors": lambda: metric.kneighbors(Q),
        "neighbor_proba": lambda: metric.neighbor_proba(Q, n_draws=20),
        "labels": lambda: model.labels,
        "label_proba_": lambda: metric.label_proba_[:N_QUERIES],
        "noise_rate_interval_": lambda: metric.noise_rate_interval_,
        "annotators_": lambda: metric.annotators_,
        "annotator_confusion": lambda: metric.annotator_confusion("bo"),
        "suggest_review": lambda: metric.suggest_review(3),
        "feature_relevance_": lambda: metric.feature_relevance_,
    }
    if Q is table:
        del asked["pair_distance"]
    found = {}
    for name, query in asked.items():
        try:
            found[name] = np.asarray(query()).tolist()
        except AttributeError:  # also what a query raises that this fit cannot answer
            continue
    return found


def study_answers(model, Q):
    found = {
        "sample_embedding": model.sample_embedding(Q, 2),
        "score": model.score(Q, triplets=[[0, 1, 2], [3, 1, 0]]),
    }
    if hasattr(model, "people_"):
        found |= {
            "people_": model.people_,
            "one person": model.predict_distance(Q, Q[::-1], person="p2").mean,
        }
    return {name: np.asarray(answer).tolist() for name, answer in found.items()}


def read_queries():
    return np.loadtxt(FIXTURES / "format_2" / "queries.txt"), pd.read_csv(
        FIXTURES / "format_2" / "queries.csv"
    )
