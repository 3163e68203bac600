# Snakemake applies this to every run, over any site profile. So it holds only what all sites need.
cores: all
# The workflow holds a lock of its own on the results folder, which `kill -9` cannot leave behind.
nolock: true
rerun-incomplete: true
# Each job's settings and code are in an input file. All else that Snakemake could compare is kept
# in the folder that it was started in, and so says nothing of a run that was started elsewhere.
rerun-triggers: [mtime]
max-checksum-file-size: 0
scheduler: greedy
quiet: [host, reason]
