# As DeepEP compiles: with GDAKI alone, which also saves most of nvcc's time.
gpu_test_flags = ['-DNCCL_GIN_GDAKI_ENABLE=1', '-DNCCL_GIN_PROXY_ENABLE=0', '-DNCCL_GIN_GPI_ENABLE=0',
  '-DNCCL_GIN_EFA_GDA_ENABLE=0']
gin_test_builds = gin_builds + {'deepep': gpu_test_flags,
  'deepep-header': [gpu_test_flags, gin_builds['header'], '-DANVIL_LENT_BYTES=512']}

foreach release : nccl_releases
  foreach build, flags : gin_test_builds
    name = 'test-gin-@0@-@1@'.format(build, release['version'])
    gpu_programs += custom_target(input: 'gin.cu', output: name, depfile: name + '.d',
      command: [release['command'], flags])
  endforeach
  name = 'test-modes-' + release['version']
  gpu_programs += custom_target(input: 'modes.cu', output: name, depfile: name + '.d',
    command: [release['command'], gpu_test_flags])
endforeach

foreach release : nccl_releases
  name = 'against-nccl-' + release['version']
  gpu_programs += custom_target(input: 'against_nccl.cu', output: name, depfile: name + '.d', depends: plugin,
    command: [release['command'], link_plugin])
endforeach

# It calls nothing that differs between releases, so the last will do.
if nccl_releases.length() > 0
  release = nccl_releases[-1]
  name = 'test-endings-' + release['version']
  gpu_programs += custom_target(input: 'endings.cu', output: name, depfile: name + '.d',
    command: [release['command'], gpu_test_flags])
endif

foreach release : nccl_releases
  gpu_programs += custom_target(input: 'one_sided.cu', output: 'one-sided-' + release['version'],
    kwargs: release['program'])
endforeach

if nccl_releases.length() > 0
  foreach build, flags : gin_builds
    name = 'test-status-@0@-@1@'.format(build, nccl_releases[-1]['version'])
    gpu_programs += custom_target(input: 'stuck.cu', output: name, depfile: name + '.d',
      command: [nccl_releases[-1]['command'], flags, gpu_test_flags])
  endforeach
endif

# It has weak and strong signals, which came after the first release.
if nccl_releases.length() > 0 and nccl_releases[-1]['version'] != '2.30.4'
  foreach build, flags : gin_builds
    name = 'test-soak-@0@-@1@'.format(build, nccl_releases[-1]['version'])
    gpu_programs += custom_target(input: 'soak.cu', output: name, depfile: name + '.d',
      command: [nccl_releases[-1]['command'], flags, gpu_test_flags])
  endforeach
endif

# Without a GPU these skip, and nothing is built for them.
if nccl_releases.length() > 0
  needed = find_program('nvidia-smi', required: false).found() ? [gpu_programs, plugin_links, tool] : []
  foreach part : ['gin', 'one-sided', 'collectives', 'example', 'hazards', 'modes', 'endings', 'status', 'selftest']
    test('gpu-' + part, find_program('../../tools/gpu-run'), args: ['-C', meson.project_build_root(), part + '/*'],
      depends: needed, timeout: 1800, kwargs: alone)
  endforeach
else
  test('gpu-gin', skip, args: 'needs nvcc, -Dnccl=PREFIX and no sanitizer')
endif
