foreach name : ['wait', 'doorbells']
  test(name, executable('test-' + name, 'test_' + name + '.c', dependencies: [test_support_dep, internals_dep]),
    env: test_env, depends: test_depends)
endforeach
