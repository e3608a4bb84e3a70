foreach name : ['exchange', 'failure', 'inbox', 'interface']
  test('bootstrap-' + name,
    executable('test-' + name, 'test_' + name + '.c', dependencies: [test_support_dep, internals_dep],
      link_args: name == 'inbox' ? ['-Wl,--wrap=anvil_bootstrap_share,--wrap=free'] : []),
    env: test_env, depends: test_depends, timeout: 300)
endforeach
