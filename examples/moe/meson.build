moe_example = executable('moe', 'moe.c', dependencies: [plugin_dep, cpu_archive_dep])

# Its benchmark is in tools/bench.
foreach name, program : moe_benches
  gpu_programs += custom_target(input: program, output: name, command: ['ln', '-sfr', '@INPUT@', '@OUTPUT@'])
endforeach
if nccl_releases.length() > 0
  gpu_programs += custom_target(input: 'moe.c', output: 'moe-cuda', depfile: 'moe-cuda.d', depends: plugin,
    command: [nvcc_flags, nvcc_target, '-x', 'cu', link_plugin])
endif
