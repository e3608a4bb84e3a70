foreach release : nccl_releases
  gpu_programs += custom_target(input: 'alltoall.cu', output: 'example-alltoall-' + release['version'],
    kwargs: release['program'])
endforeach
