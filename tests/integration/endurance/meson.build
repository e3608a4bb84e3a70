foreach name : sanitized ? ['dying'] : ['dying', 'limits']
  test(name, executable('test-' + name, 'test_@0@.c'.format(name), dependencies: [host_test_dep, plugin_dep]),
    env: test_env, depends: test_depends, timeout: 600, priority: early)
endforeach
if sanitized
  test('limits', skip, args: 'a sanitizer needs more than 1 GiB of address space')
endif

faulty_soak = executable('gin-anvil-faulty-soak', 'soak_faults.c', include_directories: includes, dependencies: command_dep,
  link_args: '-Wl,--wrap=anvil_dev_put,--wrap=anvil_dev_get,--wrap=anvil_dev_signal,--wrap=anvil_dev_flush_for')
test('soak', find_program('check-soak'), args: [tool, faulty_soak, sanitized ? 'sanitized' : []], timeout: 600)
test('soak-gpu', tool, args: ['soak', '--platform', 'auto', '--operations', '1e8'], suite: 'gpu', kwargs: alone,
  timeout: 300)
