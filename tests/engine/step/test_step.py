import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from tensorflow.python.eager import context
from toy import batches, distance, make_replicas, make_step, network, slow, values

from tapewright.engine import Evaluator, Schedule, SetupError, Split, Terms, UpdateRule, from_batches
from tapewright.engine.step.replicas import INITIAL_SCALE, LossScale


def momentum_reference(data, rate=0.1):
    weights = toy.start_weights()
    velocity = [np.zeros_like(w) for w in weights]
    for x, y in zip(*data, strict=True):
        velocity = [0.9 * v - rate * g for v, g in zip(velocity, toy.gradients(weights, x, y), strict=True)]
        weights = [w + v for w, v in zip(weights, velocity, strict=True)]
    return weights


@pytest.mark.parametrize(
    ("devices", "accum", "xla"),
    [(1, 4, False), (2, 2, True), slow(1, 1, False), slow(1, 1, True), slow(1, 4, True), slow(2, 2, False)],
)
def test_any_split_matches_numpy(devices, accum, xla):
    data, replicas = batches(6), make_replicas(devices=devices)
    make_step(replicas, data, accum, xla).run(6)
    assert distance(values(replicas.first.model), momentum_reference(data)) < 1e-5
    assert distance(values(replicas.first.model), toy.start_weights()) > 0.05


@pytest.mark.parametrize("xla", [False, slow(True)])
def test_equal_parts_agree_with_batch_norm_and_dropout(xla):
    one, two = make_replicas(network(noisy=True)), make_replicas(network(noisy=True), devices=2)
    make_step(one, batches(5), 4, xla).run(5)
    make_step(two, batches(5), 2, xla).run(5)
    assert distance(values(one.first.model), values(two.first.model)) < 1e-5
    assert distance(*(values(replica.model) for replica in two.local)) == 0
    assert distance(values(one.first.state), values(make_replicas(network(noisy=True)).first.state)) > 1e-3


@pytest.mark.parametrize("xla", [False, True])
def test_an_overflow_on_the_second_replica_skips_the_step(xla):
    x, y = batches(3)
    x[1, -1] = 1e30
    replicas = make_replicas(network(True, "mixed_float16"), 2, UpdateRule("adam", ema_decay=0.5))
    step = make_step(replicas, (x, y), 2, xla)

    def snapshot():
        return values([v for r in replicas.local for v in (*r.model, *r.ema, *r.optimizer_variables)])

    step.run(1)
    before = snapshot()
    totals, _ = step.run(1)
    assert distance(before, snapshot()) == 0
    assert set(totals.values()) == {0}
    for replica in replicas.local:
        assert (int(replica.step), int(replica.skipped), int(replica.stuck)) == (2, 1, 0)
        assert float(replica.loss_scale.scale) == INITIAL_SCALE / 2
    step.run(1)
    assert distance(before, snapshot()) > 0


def test_the_loss_scale_grows_and_has_a_floor(monkeypatch):
    monkeypatch.setattr("tapewright.engine.step.replicas.GROWTH_INTERVAL", 3)
    scale = LossScale(dynamic=True)
    for _ in range(7):
        scale.adjust(tf.constant(True))
    assert float(scale.scale) == 4 * INITIAL_SCALE
    for _ in range(40):
        scale.adjust(tf.constant(False))
    assert float(scale.scale) == 1


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 3e-3), ("mixed_bfloat16", 3e-2)])
def test_mixed_precision_follows_float32(policy, tolerance):
    data, replicas = batches(4), make_replicas(network(policy=policy))
    make_step(replicas, data, 2).run(4)
    assert distance(values(replicas.first.model), momentum_reference(data)) < tolerance
    assert replicas.first.loss_scale.dynamic == (policy == "mixed_float16")


def test_penalty_clipping_decay_layer_rates_and_ema_match_numpy():
    class Penalised(toy.CrossEntropy):
        def penalty(self, weights):
            return 0.02 * tf.reduce_sum(weights[0] ** 2)

    model, data, scales = network(), batches(5), [0.5, 0.5, 1, 1]
    model.layers[1].kernel.regularizer = keras.regularizers.L2(0.03)
    rule = UpdateRule("sgd", weight_decay=0.1, clip_norm=0.3, ema_decay=0.2, rate_scales=scales)
    replicas = make_replicas(model, 2, rule)
    make_step(replicas, data, 2, objective=Penalised()).run(5)

    history = [toy.start_weights()]
    for x, y in zip(*data, strict=True):
        weights = history[-1]
        gradients = [
            g + 2 * c * w for g, c, w in zip(toy.gradients(weights, x, y), (0.02, 0, 0.03, 0), weights, strict=True)
        ]
        norm = np.sqrt(sum((g**2).sum() for g in gradients))
        assert norm > 0.3
        changes = [g * 0.3 / norm + 0.1 * w * (w.ndim > 1) for g, w in zip(gradients, weights, strict=True)]
        history.append([w - 0.1 * s * c for w, s, c in zip(weights, scales, changes, strict=True)])
    assert distance(values(replicas.first.model), history[-1]) < 1e-5
    decays = [min(0.2, done / (done + 10)) for done in range(5)]
    shares = [0] + [(1 - decays[t]) * np.prod(decays[t + 1 :]) for t in range(5)]
    average = [sum(share * weights[i] for share, weights in zip(shares, history, strict=True)) for i in range(4)]
    assert distance(values(replicas.evaluated_variables()[1]), average) < 1e-5


def test_unequal_loss_weights_are_divided_once_for_the_whole_batch():
    class OnlyFirstClass(toy.CrossEntropy):
        def score(self, outputs, targets):
            counted = tf.cast(targets == 0, tf.float32)
            return Terms(super().score(outputs, targets).loss * counted, counted)

    (x, y), replicas = batches(1), make_replicas(devices=2, rule=UpdateRule("sgd"))
    make_step(replicas, (x, y), 4, objective=OnlyFirstClass()).run(1)
    start = toy.start_weights()
    expected = [w - 0.1 * g for w, g in zip(start, toy.gradients(start, x[y == 0], y[y == 0]), strict=True)]
    assert distance(values(replicas.first.model), expected) < 1e-6


def test_the_length_of_the_inner_loop_changes_nothing_and_traces_once():
    results = []
    for lengths in ([6], [1, 3, 2]):
        replicas, totals = make_replicas(network(noisy=True), 2), None
        step = make_step(replicas, batches(6), 2)
        for length in lengths:
            totals, _ = step.run(length, totals)
        results.append((totals, values(replicas.first.model)))
    assert results[0][0] == results[1][0]
    assert distance(results[0][1], results[1][1]) == 0
    functions = [step.loop, step.part.function, *(update.function for update in step.updates)]
    assert [function.experimental_get_tracing_count() for function in functions] == [1] * 4


@pytest.mark.parametrize("xla", [False, True])
def test_101_examples_at_batch_32_on_two_replicas_are_each_scored_once(xla):
    x, y = (array.reshape(-1, *array.shape[2:])[:101] for array in batches(4))
    replicas = make_replicas(devices=2)
    feed = from_batches(lambda _: tf.data.Dataset.from_tensor_slices((x, y)).batch(32).repeat())
    evaluator = Evaluator(replicas.network, replicas.hardware, toy.CrossEntropy(), feed, 101, 16, xla=xla)
    evaluator.run(replicas.evaluated_variables())
    evaluation = evaluator.run(replicas.evaluated_variables())
    logits = toy.forward(toy.start_weights(), x)[1]
    np.testing.assert_allclose(evaluation.records["logits"], logits, atol=1e-5)
    losses = np.log(np.exp(logits).sum(-1)) - logits[np.arange(101), y]
    assert evaluation.metrics == pytest.approx({"loss": losses.mean(), "accuracy": (logits.argmax(-1) == y).mean()})
    assert [f.experimental_get_tracing_count() for f in (evaluator.step, evaluator.part)] == [1, 1]


SCHEDULES = [
    (Schedule("constant", 0.1, warmup=3), lambda n: 0.1),
    (
        Schedule("polynomial", 0.1, warmup=3, decay_for=9, end_learning_rate=0.01, power=2.0),
        lambda n: 0.01 + 0.09 * (1 - np.clip((n - 3) / 6, 0, 1)) ** 2,
    ),
    (Schedule("cosine", 0.1, warmup=3, decay_for=9), lambda n: 0.05 * (1 + np.cos(np.pi * np.clip((n - 3) / 6, 0, 1)))),
    (Schedule("exponential", 0.1, warmup=3, decay_every=2.5, decay_rate=0.5), lambda n: 0.1 * 0.5 ** (n / 2.5)),
    (
        Schedule("exponential", 0.1, warmup=3, decay_every=3, decay_rate=0.5, staircase=True),
        lambda n: 0.1 * 0.5 ** (n // 3),
    ),
    (
        Schedule("piecewise", warmup=3, boundaries=(4, 7), values=(0.1, 0.02, 0.3)),
        lambda n: 0.1 if n <= 4 else 0.02 if n <= 7 else 0.3,
    ),
]


@pytest.mark.parametrize(("schedule", "closed_form"), SCHEDULES, ids=[schedule.kind for schedule, _ in SCHEDULES])
def test_schedules_follow_their_closed_forms_under_xla(schedule, closed_form):
    compiled = tf.function(schedule.__call__, jit_compile=True, autograph=False)
    expected = [min(1, (n + 1) / 3) * closed_form(n) for n in range(11)]
    assert [float(compiled(n)) for n in tf.range(11, dtype=tf.int64)] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("schedule", "closed_form"), [SCHEDULES[-1], *(slow(*case) for case in SCHEDULES[:-1])])
def test_schedules_count_steps_under_accumulation(schedule, closed_form):
    class UnitSlope(toy.CrossEntropy):
        def score(self, outputs, targets):
            return Terms(outputs[:, 0])

    replicas = make_replicas(rule=UpdateRule("sgd"))
    step, bias = make_step(replicas, batches(2), 4, True, schedule, UnitSlope()), replicas.first.model[-1]
    for n in range(11):
        before = float(bias[0])
        step.run(1)
        assert before - float(bias[0]) == pytest.approx(min(1, (n + 1) / 3) * closed_form(n), abs=2e-7)


def test_a_batch_that_does_not_divide_names_those_that_do():
    with pytest.raises(SetupError, match="batch of 24 or 36"):
        Split(32, 3, 4)
    with pytest.raises(SetupError, match="batch of 20 or 40"):
        Split.of_part_size(32, 2, 10)


def test_python_control_flow_on_tensors_works_in_a_score():
    class Branches(toy.CrossEntropy):
        def score(self, outputs, targets):
            return super().score(outputs if tf.reduce_min(targets) >= 0 else -outputs, targets)

    data, replicas = batches(2), make_replicas()
    make_step(replicas, data, objective=Branches()).run(2)
    assert distance(values(replicas.first.model), momentum_reference(data)) < 1e-5


def test_a_step_leaves_the_settings_of_grappler_as_they_were():
    before = context.context().function_call_options.as_attrs()
    make_step(make_replicas(), batches(1)).run(1)
    assert context.context().function_call_options.as_attrs() == before
