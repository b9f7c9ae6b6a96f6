"""From the names of a TensorFlow 1 checkpoint's variables to the paths of a model's weights."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ..errors import ModelError

Rules = Mapping[str, str]
"""{regular expression: replacement}. Each is applied to what the ones before it made of a name."""

_LEFT_OUT = "\0"  # The replacement that stands for null. No name holds it.
AVERAGE = "ExponentialMovingAverage"
TRAINING_STATE = re.compile(
    r"/(Momentum|Adam|AdamW|Adamax|Nadam|RMSProp|Adagrad|Adadelta|Ftrl|\.OPTIMIZER_SLOT/.*)(_\d+)?$"
    rf"|/(moving_mean|moving_variance|{AVERAGE})/(biased|local_step)$|/{AVERAGE}_\d+$"
    r"|(^|/)(global_step|beta[12]_power|current_loss_scale|good_steps)(_\d+)?$"
    r"|^_CHECKPOINTABLE_OBJECT_GRAPH$|^save_counter/"
)
USUAL_ENDINGS: Rules = {
    f"/{AVERAGE}$": "",
    "/(depthwise_weights|depthwise_kernel|weights)$": "/kernel",
    "/biases$": "/bias",
}


@dataclass(frozen=True)
class Family:
    """Checkpoints whose names are known.

    Attributes:
        title: What messages call them.
        mark: A regular expression that is found in one of their names, and in no other network's.
        model: The built-in model that computes what their code did.
        rules: From their names to that model's paths. They may begin with any outer scope.
        stands_in_for: The built-in model that has the same weights, but computes something slightly different.
    """

    title: str
    mark: str
    model: str
    rules: Rules
    stands_in_for: str | None = None


_INCEPTION_BRANCHES = {
    "conv_1x1_path1": "a",
    "conv_1x1_path2": "b",
    "conv_1x1_path3": "c1",
    "conv_3x3_path3": "c2",
    "conv_1x1_path4": "d1",
    "conv_3x3_path4": "d2",
    "conv_3x3_second_path4": "d3",
}
FAMILIES = (
    Family(
        "the original FaceBoxes",
        r"(^|/)inception1/conv_3x3_second_path4/",
        "faceboxes",
        {
            r"^.*/(?=conv\d(_\d)?/|inception\d/|prediction_layers/)": "",
            **{f"/{theirs}/": f"_{ours}/" for theirs, ours in _INCEPTION_BRANCHES.items()},
            **{f"^prediction_layers/box_encoding_predictor_{i}/": f"head{i + 1}_boxes/" for i in range(3)},
            **{f"^prediction_layers/class_predictor_{i}/": f"head{i + 1}_classes/" for i in range(3)},
            "/batch_norm/": "_bn/",
        },
    ),
    Family(
        "slim's ResNet-50 v2",
        r"(^|/)resnet_v2_50/",
        "resnet50_v2_slim",
        {
            r"^(.*/)?resnet_v2_50/": "",
            r"^(block\d)/(unit_\d)/bottleneck_v2/": r"\1_\2_",
            "/BatchNorm/": "_bn/",
            "^logits/": "head/",
        },
        stands_in_for="resnet50_v2",
    ),
    Family(
        "slim's MobileNet v1",
        r"(^|/)MobilenetV1/Conv2d_",
        "mobilenet_v1_slim",
        {
            r"^(.*/)?MobilenetV1/": "",
            "^Conv2d_0/": "stem/",
            r"^Conv2d_(\d+)_": r"block\1_",
            "/BatchNorm/": "_bn/",
            "^Logits/Conv2d_1c_1x1/": "head/",
        },
        stands_in_for="mobilenet_v1",
    ),
)


def family_of(names: Collection[str]) -> Family | None:
    return next((family for family in FAMILIES if any(re.search(family.mark, name) for name in names)), None)


def check_rules(rules: Mapping[str, object], origin: str) -> Rules:
    """Validates the user's rules, and returns them with null as a replacement that leaves the variable out."""
    checked = {}
    for pattern, replacement in rules.items():
        if not isinstance(replacement, str | None):
            raise ModelError(
                f'{origin}: the replacement for "{pattern}" must be text, or null to leave a variable out.'
            )
        try:
            re.compile(pattern).sub(replacement or "", "")
        except (re.error, IndexError) as error:
            raise ModelError(f'{origin}: "{pattern}": "{replacement}" is not a valid replacement: {error}.') from None
        if group := re.search(r"\$(\d)", replacement or ""):
            raise ModelError(f'{origin}: in "{replacement}", write a group as \\\\{group[1]}, not {group[0]}.')
        checked[pattern] = _LEFT_OUT if replacement is None else replacement
    return checked


def weights_among(names: Iterable[str], rules: Rules) -> list[str]:
    """Returns the names without the optimizer's slots and the counters.

    Of a variable and its moving average one stays: the average, if a rule asks for it. An average without a variable
    stays too, because it is all there is: the statistics of a batch norm written by hand are saved so.
    """
    kept = {name.removesuffix(":0"): name for name in names if not TRAINING_STATE.search(name.removesuffix(":0"))}
    pairs = [(name, average) for name in kept if (average := f"{name}/{AVERAGE}") in kept]
    passed_over = {name if _asks_for(average, rules) else average for name, average in pairs}
    return [saved_as for name, saved_as in kept.items() if name not in passed_over]


def _asks_for(average: str, rules: Rules) -> bool:
    for pattern, replacement in rules.items():
        if AVERAGE in pattern and re.search(pattern, average):
            return replacement != _LEFT_OUT
        average = re.sub(pattern, replacement, average)
    return False


def rename(name: str, rule_sets: Iterable[Rules], paths: Collection[str]) -> str | None:
    """Applies rules until one gives a name among `paths`. Returns the name, or None if a rule leaves it out."""
    name = name.removesuffix(":0")  # A `Saver` that was given {variable.name: variable} stores it.
    for pattern, replacement in (rule for rules in (*rule_sets, USUAL_ENDINGS) for rule in rules.items()):
        # Python would also replace the empty text that `.*` matches after the whole name.
        count = len([match for match in re.finditer(pattern, name) if match[0]]) or len(re.findall(pattern, name))
        name = re.sub(pattern, replacement, name, count=count)
        if _LEFT_OUT in name or not name:
            return None
        if count and name in paths:
            break
    return name
