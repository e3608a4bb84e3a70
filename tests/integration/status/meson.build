status_stalls = static_library('test-status-stalls', 'stalls.c', '../../../tools/gin-anvil/debug/process.c',
  dependencies: test_support_dep)
foreach name : ['report', 'status', 'decode']
  test('status-' + name, executable('test-' + name, 'test_@0@.c'.format(name), link_with: status_stalls,
      dependencies: [test_support_dep, internals_dep, cpu_archive_dep]),
    env: {'TOOL': tool.full_path(), 'ANVIL_TEST_PLUGIN': plugin.full_path(), 'SAMPLES': meson.current_source_dir() / 'samples'},
    depends: [tool, plugin], timeout: 600)
endforeach
