modes_tests = {'check': [files('../../unit/proxy/client.c'), [cpu_archive_dep]], 'shuffle': [[], []]}
jq = find_program('jq', required: false)
if jq.found()
  modes_tests += {'trace': [[], [cpu_archive_dep]]}
else
  test('modes-trace', skip, args: 'jq is not installed')
endif
foreach name, parts : modes_tests
  test('modes-' + name,
    executable('test-' + name, 'test_' + name + '.c', parts[0],
      dependencies: [test_support_dep, internals_dep, parts[1]]),
    env: test_env, depends: test_depends, timeout: 300)
endforeach

test('modes-examples', find_program('check-examples'), args: [broken_example, tool, sanitized ? 'sanitized' : []],
  timeout: 900)

# These programs draw a seed for SHUFFLE themselves. With either mode, it shuffles descriptors rather than copy rings.
foreach name, mode : {'check': 'CHECK=1', 'trace': 'TRACE=' + meson.current_build_dir() / 'programs.json'}
  test('modes-programs-' + name, property_tests['programs'], timeout: 900,
    env: ['NCCL_GIN_ANVIL_' + mode, 'ANVIL_TEST_SEEDS=2'])
endforeach
