broken_example = executable('broken', 'broken.c', dependencies: [plugin_dep, cpu_archive_dep])

if nccl_releases.length() > 0
  gpu_programs += custom_target(input: 'broken.c', output: 'broken-cuda', depfile: 'broken-cuda.d', depends: plugin,
    command: [nvcc_flags, nvcc_target, '-x', 'cu', link_plugin])
endif
