foreach release : nccl_releases
  foreach build, flags : gin_builds
    name = 'gin-bench-@0@-@1@'.format(build, release['version'])
    gpu_programs += custom_target(input: 'bench.cu', output: name, depfile: name + '.d',
      command: [release['command'], flags])
  endforeach
endforeach
