"""`tapewright list`."""

import logging

from ..config.fields import Settings
from ..config.recipes import RECIPES
from ..models.catalog import MODELS
from ..models.networks.applications import APPLICATIONS
from ..results import ListResult
from ..runtime import start_tensorflow

log = logging.getLogger(__name__)


def run(_: Settings) -> ListResult:
    start_tensorflow()

    from ..data.formats.discovery import FORMATS
    from ..data.images.scan import available_cores
    from ..engine.devices.hardware import gpu_details, unusable_gpu_warning
    from ..engine.optimizers.addons import ADDONS_OPTIMIZERS, ADDONS_PREFIX
    from ..engine.optimizers.optimizers import NAMES
    from ..tasks import TASKS, description_of

    if warning := unusable_gpu_warning():
        log.warning("%s", warning)
    applications = f"Any of Keras's {len(APPLICATIONS)}, such as keras:MobileNetV2"
    gpus = {f"gpu:{index}": gpu.get("device_name", "GPU") for index, gpu in enumerate(gpu_details())}
    return ListResult(
        recipes={name: recipe.description for name, recipe in RECIPES.items()},
        models={name: spec.description for name, spec in MODELS.items()} | {"keras:APPLICATION": applications},
        tasks={name: description_of(task) for name, task in TASKS.items()},
        optimizers=[*NAMES, *(ADDONS_PREFIX + name for name in ADDONS_OPTIMIZERS)],
        formats=list(FORMATS),
        devices={**gpus, "cpu": f"{available_cores()} cores"},
    )
