# Speech and text encoders, probes and Whisper. torch comes from pip, whose build has CUDA on any
# node: conda would pick a CPU build on a login node without a GPU.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - gcc  # Triton builds its launcher with it, and compute nodes often have none
  - pip
  - pip:
      - av==19.2.0
      - chardet==7.9.0
      - filelock==4.7.0
      - numba==0.68.1
      - numpy==2.5.5
      - openpyxl==3.1.5
      - pandas==3.1.2
      - pyarrow==27.0.0
      - pyyaml==6.0.5
      - scikit-learn==1.10.0
      - scipy==1.18.1
      - soxr==1.2.0
      - threadpoolctl==3.8.0
      - tqdm==4.70.2
      - anyascii==0.3.3
      - num2words==0.5.14
      - jiwer==4.0.0
      - openai-whisper==20250625
      - peft==0.22.0
      - speechbrain==1.1.2
      - torch==2.16.0
      - torchaudio==2.11.1
      - transformers==5.27.1
