# For GPU programs that also call the library's host API.
link_plugin = ['-L' + meson.project_build_root() / 'plugin', '-lnccl-gin-anvil', '-Xlinker',
  '-rpath=' + meson.project_build_root() / 'plugin']

foreach release : nccl_releases
  name = 'coll-bench-' + release['version']
  gpu_programs += custom_target(input: 'coll-bench.cu', output: name, depfile: name + '.d', depends: plugin,
    command: [release['command'], link_plugin])
endforeach
