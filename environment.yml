# One file for every machine: `make env` asks for the CUDA or the CPU builds of torch and its kin.
name: ciic
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch>=2.9
  - torchvision
  - detectron2=0.6
  - fvcore
  - timm>=1.0.16
  - huggingface_hub
  - transformers>=5.16.1,<5.40
  # SmolVLM2's processor.
  - num2words
  # SigLIP's tokenizer, for the image-text score.
  - sentencepiece
  - safetensors
  - numpy
  - h5py
  - python-lmdb
  - scikit-learn
  - scipy
  - matplotlib-base
  - pillow
  - imagehash
  - openpyxl
  - defusedxml
  - pyyaml
  - filelock>=4.2
  - pydantic>=2
  - tabulate
  - platformdirs
  - psutil
  - jinja2
  - tqdm
  - tensorboard
  - pycocotools
  - pycocoevalcap
  - openjdk=11
  - openai>=2
  - starlette
  - uvicorn
  - python-multipart
  # Development
  - pip
  - setuptools
  - wheel
  - pytest
  - pytest-xdist
  - selenium
  - ruff
  - mypy
  - types-pyyaml
  - types-tabulate
  - types-tqdm
