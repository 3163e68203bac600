# The libraries of every job under `--sdm conda`: the dependencies in pyproject.toml, less Snakemake.
# A job takes albumevents itself, and Snakemake, from the Python that started the run.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - chardet>=7.9
  - exifread>=3.5
  - flask>=3.1
  - gensim>=4.4
  - huggingface_hub>=1.3
  - jinja2>=3.1.2
  - lxml>=5.0
  - matplotlib-base>=3.9
  - numpy>=2.0
  - pandas>=2.2.2
  - pillow>=12.0
  - platformdirs>=4.0
  - psutil>=6.0
  - pyarrow>=18
  - pydantic>=2.12
  - python-dateutil>=2.9.0.post0
  - python-tzdata
  - pytorch>=2.9,<2.17
  - pyyaml>=6.0
  - requests>=2.32.2
  - safetensors>=0.5
  - scikit-learn>=1.6
  - scipy>=1.14
  - threadpoolctl>=3.5
  - timm>=1.0.3
  - tokenizers>=0.22.1
  - torchvision>=0.24,<0.30
  - tqdm>=4.66
  - transformers>=5.3,<6
  - tzfpy>=1.0
  - urllib3>=2.0.2
  - waitress>=3.0.1
  - pip
  - pip:
      - av>=19.2,<20
      - flickrapi>=2.4
      - holidays>=0.111
      - onnx>=1.18
      - onnxruntime>=1.23
      # conda-forge's OpenCV would bring Qt, and a second OpenVINO.
      - opencv-python-headless>=4.10.0.84
      - openvino>=2026.5; sys_platform == 'linux' and platform_machine == 'x86_64'
      - pillow-heif>=1.1
      - rawpy>=0.25
