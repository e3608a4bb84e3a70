# No product code runs here, so a sanitized build would only repeat them.
models = ['collective_kernel', 'collective_stream', 'completion_queue', 'copy_ring', 'descriptor_ring', 'dirty_set', 'pump',
  'queue_pair', 'signal_order']
foreach name : get_option('b_sanitize') == 'none' ? models : []
  test('model-' + name, find_program('check'), args: files(name + '.pml'), timeout: 300)
endforeach
