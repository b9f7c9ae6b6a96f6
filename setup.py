"""Maps the four source folders under the one import name, `tapewright`."""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = {
    "tapewright": "app",
    "tapewright.engine": "engine",
    "tapewright.models": "models",
    "tapewright.data": "data",
}
SUBPACKAGES = [f"{name}.{child}" for name, folder in FOLDERS.items() for child in find_packages(folder)]

setup(
    name="tapewright",
    version="0.1.0",
    description="An exact, resumable and fast training engine for image models on TensorFlow",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*FOLDERS, *SUBPACKAGES],
    package_dir=FOLDERS,
    package_data={"": ["py.typed", "*.css", "*.html"]},
    install_requires=[
        "tensorflow>=2.22,<2.23",
        "keras>=3.16,<3.17",
        "numpy>=2",
        "absl-py>=2.3",
        "pillow>=12",
        "tensorboard>=2.22",
        "matplotlib>=3.9",
        "htpy>=26.5",
        "rich>=13",
        "markupsafe>=3",
        "h5py",
        "huggingface-hub>=1",
        "safetensors>=0.5",
        "filelock>=3.15",
        "boltons>=24",
        "psutil>=6",
        "optuna>=5",
        "google-crc32c>=1.6",
        "pyyaml>=6",
        "beautifulsoup4>=4.13",
        "faster-coco-eval>=1.8",
        "faiss-cpu>=1.11",
    ],
    extras_require={
        # cuDNN 9.11 dropped Pascal and Volta; 9.10 is also what TensorFlow is built against.
        "cuda": ["tensorflow[and-cuda]>=2.22,<2.23", "nvidia-cudnn-cu12<9.11"],
        "onnx": ["tf2onnx", "onnxruntime", "ai-edge-litert"],  # int8 is calibrated in LiteRT.
        "litert": ["ai-edge-litert"],
        # The last build of TensorFlow Addons; it has no wheels past Python 3.11.
        "addons": [
            "tfa-nightly==0.23.0.dev20240415222534; python_version<'3.12'",
            "tf-keras>=2.22,<2.23; python_version<'3.12'",
        ],
        "dev": [
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "ruff",
            "mypy",
            "types-pyyaml",
            "pycocotools",
            "scikit-learn",
            "nvidia-cuda-nvcc-cu12==12.9.*; sys_platform=='linux'",  # ptxas, for the pretend GPUs.
        ],
    },
    entry_points={"console_scripts": ["tapewright=tapewright.cli:main"]},
)
