# snakemake --profile slurm. Edit the first part for your cluster; docs/cluster.md explains it.

default-resources:
  slurm_partition: cpu
  # slurm_account: my-project
  # qos: normal

set-resources:
  speechglue_synthesize: &gpu
    slurm_partition: gpu
    gpu: 1
    # gpu_model: a100
  # The other rules that want a GPU. No rule outside this list gets one.
  speechglue_encode: *gpu
  speechglue_probe: *gpu
  speechglue_recognize: *gpu
  retrieval_embed: *gpu
  transcription_decode: *gpu

# conda-prefix: /shared/conda-envs  # 16 GB; the default is .snakemake/conda

# The rest suits most clusters.
executor: slurm
software-deployment-method: [conda]
jobs: 200
local-cores: 2
keep-going: true
retries: 2
latency-wait: 60
