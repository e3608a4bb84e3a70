foreach release : nccl_releases
  foreach build, flags : gin_builds
    name = 'gin-bench-@0@-@1@'.format(build, release['version'])
    gpu_programs += custom_target(input: 'bench.cu', output: name, depfile: name + '.d',
      command: [release['command'], flags])
  endforeach
endforeach

nvshmem = get_option('nvshmem')
if nvshmem != '' and nccl_releases.length() > 0
  gpu_programs += custom_target(input: 'nvshmem.cu', output: 'gin-bench-nvshmem', depfile: 'nvshmem.d',
    command: [nvcc_flags, nvcc_target, '-rdc=true', '-I' + nvshmem / 'include', '-L' + nvshmem / 'lib',
      '-lnvshmem_device', '-l:libnvshmem_host.so.3', '-Xlinker', '--allow-shlib-undefined'])
endif
