# Workers as SLURM jobs. Every key but `jobs` goes to dask_jobqueue.SLURMCluster.
slurm:
  jobs: 8
  queue: gpu
  cores: 16
  memory: 32GB
  walltime: "04:00:00"
  job_extra_directives: ["--gres=gpu:1"]
scratch: $TMPDIR
