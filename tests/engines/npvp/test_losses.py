import torch

from anytween.engines.npvp.losses import score_two_samples


def make_square(left):
    frames = torch.zeros(1, 1, 32, 32, 1)
    frames[:, :, 12:20, left : left + 8] = 1
    return frames


def test_samples_that_cover_both_outcomes_score_best():
    left, right = make_square(2), make_square(22)

    def score(*samples):  # the mean over all pairs of samples, for a square that goes either way
        pairs = [(one, other) for one in samples for other in samples]
        scores = [score_two_samples(*pair, truth) for pair in pairs for truth in (left, right)]
        return sum(scores) / len(scores)

    assert score(left, right) < 0.9 * min(score(left), score((left + right) / 2), score(0 * left))


def test_a_certain_outcome_gains_nothing_from_variety():
    truth, wrong = make_square(2), make_square(22)
    assert score_two_samples(truth, truth, truth) + 0.01 < score_two_samples(truth, wrong, truth)
