# Submit jobs to Slurm. docs/clusters.md explains what to change for your site.
executor: slurm
# The most jobs in the queue at once.
jobs: 64
# The most cores that one job asks for.
max-threads: 8
# A job that is killed is tried again with twice the memory and time.
retries: 2
# The seconds that a file may take to show on another host.
latency-wait: 120
# squeue needs no accounting database. Where it forgets jobs too soon, the executor turns to sacct.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
# On sbatch's command line, a shell would expand parts of a path.
slurm-pass-command-as-script: true

# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
# set-resources:
#   extract_features:
#     slurm_partition: my-gpu-partition
#     gpu: 1
