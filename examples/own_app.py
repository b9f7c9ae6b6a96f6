"""An absl app of your own: it has all of train's flags, and one more.

python examples/own_app.py --recipe=finetune --train_data=photos --min_accuracy=0.9
"""

from absl import app, flags

import tapewright

MIN_ACCURACY = flags.DEFINE_float("min_accuracy", 0.0, "Fail if the last validation accuracy is below this")
tapewright.define_flags()


def main(argv: list[str]) -> int:
    if argv[1:]:
        raise app.UsageError(f"Unexpected arguments: {argv[1:]}")
    try:
        config = tapewright.config_from_flags(model_dir="runs/own_app")  # --model_dir wins over this.
        result = tapewright.train(config)
    except tapewright.UsageError as error:
        raise SystemExit(f"Error: {error}") from None
    accuracy = (result.val or {}).get("accuracy", 0.0)
    print(f"{result.status} at step {result.step}, accuracy {accuracy:.3f}")
    return result.exit_status or int(accuracy < MIN_ACCURACY.value)


if __name__ == "__main__":
    app.run(main)
