# Submit jobs to any scheduler. docs/clusters.md explains what to change for your site.
executor: cluster-generic
# It is given the job's script, and must print the job's id. This one is for Slurm.
cluster-generic-submit-cmd: >-
  sbatch --parsable --job-name albumevents --output .snakemake/cluster-%j.log
  --cpus-per-task {threads} --mem {resources.mem_mb} --time {resources.runtime}
  --gpus {resources.gpu}
jobscript: jobscript.sh
# The most jobs in the queue at once.
jobs: 64
# The most cores that one job asks for.
max-threads: 8
# A job that is killed is tried again with twice the memory and time.
retries: 2
# The seconds that a file may take to show on another host.
latency-wait: 120
# For the rules of a workflow that uses this one as a module.
default-resources:
  runtime: 60
  gpu: 0
