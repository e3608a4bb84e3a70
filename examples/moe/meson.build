moe_example = executable('moe', 'moe.c', dependencies: [plugin_dep, cpu_archive_dep])

foreach release : nccl_releases
  name = 'moe-bench-' + release['version']
  gpu_programs += custom_target(input: 'bench.cu', output: name, depfile: name + '.d', depends: plugin,
    command: [release['command'], link_plugin])
endforeach
if nccl_releases.length() > 0
  gpu_programs += custom_target(input: 'moe.c', output: 'moe-cuda', depfile: 'moe-cuda.d', depends: plugin,
    command: [nvcc_flags, nvcc_target, '-x', 'cu', link_plugin])
endif
