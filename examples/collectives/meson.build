foreach release : nccl_releases
  name = 'example-from-nccl-' + release['version']
  gpu_programs += custom_target(input: 'from_nccl.cu', output: name, depfile: name + '.d', depends: plugin,
    command: [release['command'], link_plugin])
endforeach

mpi = dependency('mpi', language: 'c', required: false, include_type: 'system')
if mpi.found()
  mpi_example = executable('example-from-mpi', 'from_mpi.c', dependencies: [plugin_dep, mpi])
endif
