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
  # The other rules that can use a GPU. One whose jobs will not, such as Piper's speech, goes without these lines.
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
retries: 2
latency-wait: 60
slurm-init-seconds-before-status-checks: 5  # it grows to 3 minutes while no job ends
