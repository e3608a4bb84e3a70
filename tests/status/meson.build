status_scene = static_library('test-status-scene', 'scene.c', '../../tools/command/debug/process.c',
  dependencies: test_support_dep)
foreach name : ['report', 'status', 'decode']
  test('status-' + name, executable('test-' + name, 'test_@0@.c'.format(name), link_with: status_scene,
      dependencies: [test_support_dep, internals_dep, cpu_archive_dep]),
    env: {'TOOL': tool.full_path(), 'ANVIL_TEST_PLUGIN': plugin.full_path(), 'SAMPLES': meson.current_source_dir() / 'samples'},
    depends: [tool, plugin], timeout: 600)
endforeach

if nccl_releases.length() > 0
  foreach build, flags : gin_builds
    name = 'test-status-@0@-@1@'.format(build, nccl_releases[-1]['version'])
    gpu_programs += custom_target(input: 'stuck.cu', output: name, depfile: name + '.d',
      command: [nccl_releases[-1]['command'], flags,
        '-DNCCL_GIN_GDAKI_ENABLE=0', '-DNCCL_GIN_GPI_ENABLE=0', '-DNCCL_GIN_EFA_GDA_ENABLE=0'])
  endforeach
endif
