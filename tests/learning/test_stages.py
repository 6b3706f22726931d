"""Each stage against a library's answer, a textbook's, or a case with one right result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import AdaBoostClassifier
from sklearn.svm import SVC

from tests.learning.examples import examples_of, rings
from tocsin.learning.scorers.base import Chain, Concatenate, predicts_attack
from tocsin.learning.scorers.trees import LEAF
from tocsin.learning.stages import optimisers
from tocsin.learning.stages.forests import AdaBoost, Forest
from tocsin.learning.stages.incremental import IncrementalSvm
from tocsin.learning.stages.information import contingency, gain, interval_edges
from tocsin.learning.stages.linear import Logistic, naive_bayes
from tocsin.learning.stages.quinlan import c45, id3
from tocsin.learning.stages.reduction import DistanceSums, KernelPca, Pca, wavelets
from tocsin.learning.stages.resampling import medoids, smote, without_suspects
from tocsin.learning.stages.selection import Cfs, InformationGain, SvmElimination
from tocsin.learning.stages.svm import OneAgainstRest, Svm, default_gamma, multiple_kernel_svm
from tocsin.learning.stages.tuning import Tuned

# Quinlan's weather: outlook, temperature, humidity and wind, then whether to play.
DAYS = "00000 00010 10001 21001 22101 22110 12111 01000 02101 21101 01111 11011 10101 21010"
WEATHER = np.array([list(map(int, day)) for day in DAYS.split()])


def accuracy(step, examples):
    return np.mean(predicts_attack(step.apply(examples.matrix)) == examples.is_attack)


def test_information_gain_is_the_textbooks():
    gains = [gain(contingency(column, WEATHER[:, 4])) for column in WEATHER.T[:4]]
    assert_allclose(gains, [0.247, 0.029, 0.152, 0.048], atol=0.001)


@pytest.mark.parametrize("grow", [id3, c45])
def test_the_weather_tree_is_the_textbooks(grow):
    weather = examples_of(WEATHER[:, :4], WEATHER[:, 4], levels=(3, 3, 2, 2))
    tree = grow(weather)
    assert list(dict.fromkeys(tree.feature[tree.feature >= 0])) == [0, 2, 3]
    assert accuracy(tree, weather) == 1


def test_c45_is_not_biased_towards_a_column_with_many_values():
    random = np.random.default_rng(0)
    pair = np.arange(200) // 2
    classes = pair % 2
    hint = classes ^ (random.random(200) < 0.02)
    weak = classes ^ (random.random(200) < 0.35)
    examples = examples_of(np.column_stack([pair, hint, weak]), classes, levels=(100, 2, 2))
    assert id3(examples).feature[0] == 0
    assert c45(examples).feature[0] == 1


def test_c45_prunes_what_only_fits_noise():
    random = np.random.default_rng(0)
    matrix = random.integers(2, size=(1000, 8))
    examples = examples_of(matrix, matrix[:, 0] ^ (random.random(1000) < 0.1), levels=[2] * 8)
    assert set(c45(examples).feature) == {0, LEAF}
    assert len(id3(examples).feature) > 100


def test_c45_sends_a_missing_value_down_the_fullest_branch():
    examples = examples_of(np.arange(100)[:, None], np.arange(100) >= 30)
    assert_array_equal(
        predicts_attack(c45(examples).apply(np.array([[29], [30], [np.nan]]))), [0, 1, 1]
    )


def test_numbers_are_cut_where_the_class_changes_and_noise_is_not_cut():
    values = np.arange(300)
    matrix = np.column_stack([values, np.random.default_rng(0).random(300)])
    examples = examples_of(matrix, (values >= 100) & (values < 200))
    assert_array_equal(interval_edges(examples, 0), [99.5, 199.5])
    assert len(interval_edges(examples, 1)) == 0


def test_selections_drop_noise_and_cfs_drops_a_copy_too():
    first, second, noise = np.random.default_rng(0).normal(size=(3, 2000))
    matrix = np.column_stack([first, first, second, noise])
    uneven, even = (examples_of(matrix, weight * first + second > 0) for weight in (2, 1))
    assert_array_equal(InformationGain(2)(uneven).kept, [1, 1, 0, 0])
    assert_array_equal(SvmElimination(3)(uneven).kept, [1, 1, 1, 0])
    assert_array_equal(Cfs()(even).kept, [1, 0, 1, 0])
    assert_array_equal(Cfs(2)(even).kept, [1, 0, 1, 0])


def test_naive_bayes_multiplies_the_evidence_of_categories():
    weather = examples_of(WEATHER[:, :4], WEATHER[:, 4], levels=(3, 3, 2, 2))
    play = 9 * (3 / 12) * (4 / 12) * (4 / 11) * (4 / 11)
    stay = 5 * (4 / 8) * (2 / 8) * (5 / 7) * (4 / 7)
    assert_allclose(naive_bayes(weather).apply(np.array([[0.0, 2, 0, 1]])), [[np.log(play / stay)]])


def test_naive_bayes_sees_a_difference_in_spread_that_a_line_cannot():
    assert accuracy(naive_bayes(rings()), rings(seed=1)) > 0.85
    assert accuracy(Logistic()(rings()), rings(seed=1)) < 0.65


def test_the_elastic_net_sets_weights_to_zero():
    matrix = np.random.default_rng(0).normal(size=(100, 30))
    examples = examples_of(matrix, matrix[:, 0] > 0)
    assert (Logistic(l1_ratio=0.5)(examples).weights == 0).sum() > 5
    assert (Logistic()(examples).weights != 0).all()


def test_adaboost_votes_as_scikit_learn_does():
    known, later = rings(), rings(seed=1).matrix
    model = AdaBoostClassifier(n_estimators=100, random_state=0).fit(known.matrix, known.classes)
    assert_array_equal(AdaBoost()(known).apply(later)[:, 0] > 0, model.predict(later))


def test_an_svm_gives_libsvms_margins():
    known, later = rings(), rings(seed=1).matrix
    model = SVC(C=3, gamma=2 * default_gamma(known.matrix)).fit(known.matrix, known.classes)
    assert_allclose(Svm(3, 2)(known).apply(later)[:, 0], model.decision_function(later), atol=1e-9)


def test_the_multiclass_svm_names_each_class():
    classes = np.arange(300) % 3
    matrix = np.random.default_rng(0).normal(10 * np.eye(3)[classes])
    assert_array_equal(
        OneAgainstRest()(examples_of(matrix, classes)).apply(matrix).argmax(1), classes
    )


def test_the_learned_mix_of_kernels_is_as_good_as_any_one_of_them():
    examples = rings()

    def objective(machine):
        dual = machine.weights[:, 0]
        return np.abs(dual).sum() - dual @ (machine.apply(machine.centres) - machine.bias)[:, 0] / 2

    mixed = multiple_kernel_svm(examples)
    singles = [objective(Svm(sharpness=4.0**power)(examples)) for power in range(-2, 3)]
    assert mixed.mix.sum() == pytest.approx(1)
    assert objective(mixed) < min(singles)


@pytest.mark.parametrize("half_partition", [False, True])
def test_an_incremental_svm_is_as_good_as_one_that_sees_all_rows(half_partition, monkeypatch):
    known, later = rings(3000), rings(3000, seed=1)
    whole, solve, sizes = Svm()(known), Svm.solved, []
    monkeypatch.setattr(Svm, "solved", lambda *a: sizes.append(len(a[1])) or solve(*a))
    machine = IncrementalSvm(half_partition, batch_rows=200)(known)
    assert accuracy(machine, later) > accuracy(whole, later) - 0.005
    assert len(sizes) > 5 and max(sizes) < 500


def test_projections_are_scikit_learns_but_for_their_signs():
    known, later = rings(), rings(seed=1).matrix
    kernel = KernelPCA(3, kernel="rbf", gamma=default_gamma(known.matrix) / 4, eigen_solver="dense")
    for stage, library in ((Pca(3), PCA(3)), (KernelPca(3), kernel)):
        expected = library.fit(known.matrix).transform(later)
        assert_allclose(np.abs(stage(known).apply(later)), np.abs(expected), atol=1e-8)


def test_half_of_the_wavelets_hold_all_of_a_signal_made_of_steps():
    matrix = np.random.default_rng(0).normal(size=(50, 4)).repeat(2, axis=1)
    coefficients = wavelets(examples_of(matrix, np.zeros(50))).apply(matrix)
    assert coefficients.shape == (50, 4)
    assert_allclose(np.linalg.norm(coefficients, axis=1), np.linalg.norm(matrix, axis=1))


def test_distance_sums_leave_out_one_centre_each():
    step = DistanceSums(3)(examples_of([[0], [10], [30]] * 5, np.zeros(15)))
    assert_allclose(np.sort(step.apply(np.array([[0.0]]))[0]), [10, 30, 40], atol=1e-6)


def test_smote_adds_rows_between_those_of_a_rare_class():
    rare = [[0, 10], [2, 20], [2, 30]]
    resampled = smote(examples_of([[1, 0]] * 1000 + rare, [0] * 1000 + [1] * 3, levels=(3,)))
    made = resampled.matrix[resampled.is_attack]
    assert len(made) == len(np.unique(made[:, 1])) == 100
    assert set(made[:, 0]) == {0, 2}
    assert (made[:, 1].min(), made[:, 1].max()) == (10, 30)


def test_class_weights_let_a_rare_attack_win_a_shared_leaf():
    examples = examples_of([[0]] * 1000 + [[1]] * 40, [0] * 1030 + [1] * 10)
    plain, weighted = (Forest(balanced)(examples).apply(np.ones((1, 1))) for balanced in (0, 1))
    assert predicts_attack(weighted) and not predicts_attack(plain)


def test_medoids_are_real_rows_that_cover_every_cluster():
    matrix = np.vstack([np.random.default_rng(0).normal(size=(1000, 2)), [[1e4, 1e4]]])
    kept = medoids(examples_of(matrix, np.zeros(1001))).matrix
    assert (len(kept), len(np.unique(kept, axis=0))) == (1001, 300)
    assert {(1e4, 1e4)} <= set(map(tuple, kept)) <= set(map(tuple, matrix))


def test_self_labelling_drops_hidden_attacks():
    random = np.random.default_rng(0)
    matrix = np.vstack([random.normal(size=(980, 3)), random.normal(12, 2, (20, 3))])
    assert without_suspects(examples_of(matrix, np.zeros(1000))).matrix.max() < 5


@pytest.mark.parametrize(
    "name", ["genetic", "particle_swarm", "gravitational", "bee_colony", "ant_colony"]
)
def test_each_search_beats_as_many_random_points(name):
    target, trials = np.tile([0.125, 0.375, 0.625, 0.875], 2), 300

    def cost(point):
        return np.square(point - target).sum(axis=-1)

    search = getattr(optimisers, name)
    found = [cost(optimisers.minimise(cost, search, 8, trials, seed)) for seed in range(5)]
    chance = cost(np.random.default_rng(0).random((5, trials, 8))).min(axis=1)
    assert np.mean(found) < chance.mean() / 3


def test_a_search_keeps_the_columns_that_matter_and_drops_noise():
    known, later = rings(600, columns=10), rings(2000, columns=10, seed=1)
    tuned = Tuned("genetic", lambda _: (Svm(),), settings=0, trials=120, selects=True)
    step = tuned(known)
    assert step.steps[0].kept[:2].all()
    assert accuracy(step, later) > accuracy(Svm()(known), later) + 0.03


def test_steps_that_keep_doubling_their_columns_are_stopped():
    doubling = Chain((Concatenate((Chain(()), Chain(()))),) * 60)
    with pytest.raises(ValueError, match="too many columns"):
        doubling.apply(np.zeros((1, 1)))
